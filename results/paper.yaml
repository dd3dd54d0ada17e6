# The paper's figures, not ours: Wang Zixian, "Orthogonal Quadratic Complements for Vision Transformer
# Feed-Forward Networks", arXiv 2604.09709. These are all the cells that its abstract and captions give.
# top1 and std are in percent. The hardware behind images_per_second is not known.
source: arXiv 2604.09709
protocol: Deep-ViT of depth 8 and width 256, three seeds
figures:
  - {dataset: cifar100, variant: afbo, top1: 64.25, std: 0.22}
  - {dataset: cifar100, variant: oqc_full, top1: 65.59, std: 0.22, images_per_second: 5655}
  - {dataset: cifar100, variant: oqc_lr, top1: 65.52, std: 0.25, images_per_second: 7485}
  - {dataset: tinyimagenet, variant: afbo, top1: 50.45, std: 0.21}
  - {dataset: tinyimagenet, variant: oqc_dynamic, top1: 51.88, std: 0.32}

# All that follows is ours.

# The studies of configs/experiment/ that are about this paper. Only their reports speak of it.
studies: [
  ablations, cifar100, cifar100_compact, cifar100_cpu, cifar100_fast, cifar100_long_cpu, cifar100_stock,
  deep_vit_check, demo, fast_search, lr_search_cpu, mlp_rate_cpu, optimizer_cpu, rank_sweep, rank_sweep_cpu,
  tinyimagenet, tinyimagenet_compact, tinyimagenet_cpu, tinyimagenet_stock,
]

# The studies whose figures stand beside the paper's, for each of our two sizes.
table:
  the paper's size: {cifar100: cifar100, tinyimagenet: tinyimagenet}
  compact: {cifar100: cifar100_compact, tinyimagenet: tinyimagenet_compact}

# The studies that get files under `--brief`, once they have runs. Their pages are the ones that results/ keeps.
pages: [
  ablations, adapters_cpu, cifar100, cifar100_compact, cifar100_stock, leaderboard, leaderboard_text, rank_sweep,
  tinyimagenet, tinyimagenet_compact, tinyimagenet_stock,
]

# Each claim is judged in each of its `studies`, and nowhere else. A comparison [a, b] says that row a lies above row b
# in the `measure`, which is top-1 unless given. A side may be a weighted sum of rows. A comparison [a] holds the row's
# own value against `above` or `below`.
claims:
  - number: "1"
    statement: Full OQC beats AFBO on CIFAR-100
    studies: &cifar100 [cifar100, cifar100_compact]
    comparisons: [[oqc_full, afbo]]
  - number: 2a
    statement: OQC-LR keeps nearly all of that gain
    explanation: We take "nearly all" to mean at least three quarters.
    studies: *cifar100
    comparisons: [[oqc_lr, afbo], [oqc_lr, {oqc_full: 0.75, afbo: 0.25}]]
  - number: 2b
    statement: OQC-LR trains faster than full OQC
    explanation: This is the ratio of their images per second in oqc bench, for each benchmark at the paper's size.
    benchmark: deep_vit
    comparisons: [[oqc_lr, oqc_full]]
  - number: "3"
    statement: OQC-dynamic beats AFBO and the ungated variants on TinyImageNet
    studies: &tinyimagenet [tinyimagenet, tinyimagenet_compact]
    comparisons: [[oqc_dynamic, afbo], [oqc_dynamic, oqc_full], [oqc_dynamic, oqc_lr]]
  - number: 4a
    statement: Full OQC improves with every step in rank
    studies: [rank_sweep]
    comparisons:
      - [oqc_full_r96, oqc_full_r16]  # shows a steady fall whose single steps are too small to show
      - [oqc_full_r32, oqc_full_r16]
      - [oqc_full_r56, oqc_full_r32]
      - [oqc_full_r96, oqc_full_r56]
  - number: 4b
    statement: OQC-LR peaks at rank 56
    studies: [rank_sweep]
    comparisons: [[oqc_lr_r56, oqc_lr_r16], [oqc_lr_r56, oqc_lr_r32], [oqc_lr_r56, oqc_lr_r96]]
  - number: "5"
    statement: The projection takes the overlap to machine zero
    explanation: We take a mean absolute cosine below 0.00001 for zero in float32.
    studies: *cifar100
    measure: analyses.overlap.after
    digits: 9
    below: 1.0e-5
    comparisons: [[oqc_full], [oqc_lr]]
  - number: 6a
    statement: Full OQC has the highest effective rank
    studies: *cifar100
    measure: analyses.effective_rank
    comparisons: [[oqc_full, afbo], [oqc_full, oqc_lr], [oqc_full, oqc_static], [oqc_full, oqc_dynamic]]
  - number: 6b
    statement: OQC-dynamic separates the classes best
    studies: *cifar100
    measure: analyses.separation
    digits: 3
    comparisons: [[oqc_dynamic, afbo], [oqc_dynamic, oqc_full], [oqc_dynamic, oqc_lr], [oqc_dynamic, oqc_static]]
  - number: 7a
    statement: The dynamic gate has the lowest mean
    studies: *cifar100
    measure: analyses.gate.mean
    digits: 4
    comparisons: [[oqc_full, oqc_dynamic], [oqc_lr, oqc_dynamic], [oqc_static, oqc_dynamic]]
  - number: 7b
    statement: The dynamic gate varies with the input
    explanation: Its standard deviation must be above 0.0012, which is 1% of the gate's initial value.
    studies: *cifar100
    measure: analyses.gate.std
    digits: 4
    above: 0.0012
    comparisons: [[oqc_dynamic]]
  - number: 8a
    statement: The whole family gains on CIFAR-100
    studies: *cifar100
    comparisons: &family [[oqc_full, afbo], [oqc_lr, afbo], [oqc_static, afbo], [oqc_dynamic, afbo]]
  - number: 8b
    statement: The whole family gains on TinyImageNet
    studies: *tinyimagenet
    comparisons: *family
  - number: "9"
    statement: The projection itself helps (our question)
    explanation: The two layers have the same parameters and the same initial weights.
    studies: *cifar100
    comparisons: [[oqc_full, oqc_full_unprojected]]
  - number: "10"
    statement: Full OQC beats AFBO under a stock ViT's initialization (our question)
    studies: [cifar100_stock]
    comparisons: [[oqc_full, afbo]]

# "Does OQC work?" Each question is answered by the first of its `studies` that has enough seeds.
questions:
  - text: Does full OQC beat AFBO on CIFAR-100?
    studies: *cifar100
    comparisons: [[oqc_full, afbo]]
  - text: Does the low-rank form keep the gain?
    studies: *cifar100
    comparisons: [[oqc_lr, afbo], [oqc_lr, oqc_full]]
  - text: Is the projection the cause?
    studies: *cifar100
    comparisons: [[oqc_full, oqc_full_unprojected]]
  - text: Does OQC help on TinyImageNet?
    studies: *tinyimagenet
    comparisons: [[oqc_dynamic, afbo]]
  - text: Does it help on text?
    studies: [leaderboard_text]
    comparisons: [[oqc_full, afbo], [oqc_full_swiglu, swiglu]]
wording:
  oqc_full: full OQC
  oqc_full_unprojected: the same layer without the projection
  oqc_full_swiglu: full OQC on SwiGLU

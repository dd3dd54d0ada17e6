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
# Ours: the studies of configs/experiment/ that are about this paper. Only their reports speak of it.
studies: [
  ablations, cifar100, cifar100_cpu, cifar100_fast, cifar100_long_cpu, cifar100_stock, deep_vit_check, demo,
  fast_search, lr_search_cpu, mlp_rate_cpu, optimizer_cpu, rank_sweep, rank_sweep_cpu, tinyimagenet, tinyimagenet_cpu,
  tinyimagenet_stock,
]

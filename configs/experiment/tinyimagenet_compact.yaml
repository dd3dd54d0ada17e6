# @package _global_
# oqc sweep tinyimagenet_compact: 16 runs and 3 trials or more. A run takes about 45 minutes of one core in bfloat16.
# Its table: results/studies/tinyimagenet_compact.md
defaults:
  - override /model: compact
  - override /dataset: tinyimagenet
  - override /augment: light

epochs: 8
batch_size: 128

study:
  description: The paper's comparison on TinyImageNet with a compact model.
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  search:
    grid: {optimizer.lr: [2.0e-3, 4.0e-3, 8.0e-3]}
    length: 0.33
  # The OQC layers take AFBO's learning rate, which can only favour the baseline.
  rows:
    afbo: [ffn=afbo]
    oqc_dynamic: {overrides: [ffn=oqc_dynamic], tuned_as: afbo}
    oqc_full: {overrides: [ffn=oqc_full], tuned_as: afbo, seeds: [0, 1, 2]}
    oqc_lr: {overrides: [ffn=oqc_lr], tuned_as: afbo, seeds: [0, 1, 2]}
  contrasts:
    - [oqc_dynamic, afbo]

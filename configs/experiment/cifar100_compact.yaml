# @package _global_
# oqc sweep cifar100_compact: 32 runs and 9 trials or more. A run takes about 45 minutes of one core in bfloat16.
# Its table: results/studies/cifar100_compact.md
defaults:
  - override /model: compact
  - override /dataset: cifar100
  - override /augment: light

epochs: 16
batch_size: 128

study:
  description: The paper's comparison on CIFAR-100 with a compact model, and full OQC without its projection.
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  search:
    grid: {optimizer.lr: [2.0e-3, 4.0e-3, 8.0e-3]}
    length: 0.33
  # The OQC layers take AFBO's learning rate, which can only favour the baseline.
  rows:
    afbo: [ffn=afbo]
    oqc_full: {overrides: [ffn=oqc_full], tuned_as: afbo}
    oqc_lr: {overrides: [ffn=oqc_lr], tuned_as: afbo}
    oqc_full_unprojected: {overrides: [ffn=oqc_full, ffn.project=false], tuned_as: afbo}
    mixffn: {overrides: [ffn=mixffn], seeds: [0, 1, 2]}
    mlp: {overrides: [ffn=mlp], seeds: [0, 1, 2]}
    oqc_dynamic: {overrides: [ffn=oqc_dynamic], tuned_as: afbo, seeds: [0, 1, 2]}
    oqc_static: {overrides: [ffn=oqc_static], tuned_as: afbo, seeds: [0, 1, 2]}
  contrasts:
    - [oqc_full, afbo]
    - [oqc_lr, afbo]
    - [oqc_full, oqc_full_unprojected]

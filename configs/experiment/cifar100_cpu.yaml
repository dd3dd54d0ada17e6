# @package _global_
# oqc sweep cifar100_cpu: the cifar100 study, cut to what two cores can do. 29 runs, about 12 core-hours.
# Its table: oqc tables results/runs --study cifar100_cpu
defaults:
  - override /model: small
  - override /augment: light

epochs: 6
batch_size: 128
optimizer:
  lr: 8.0e-3  # from lr_search_cpu

study:
  description: The paper's variants on CIFAR-100 with a small model, and full OQC without its projection.
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  rows:
    afbo: [ffn=afbo]
    oqc_full: [ffn=oqc_full]
    oqc_full_unprojected: [ffn=oqc_full, ffn.project=false]
    oqc_lr: [ffn=oqc_lr]
    oqc_static: {overrides: [ffn=oqc_static], seeds: [0, 1, 2]}
    oqc_dynamic: {overrides: [ffn=oqc_dynamic], seeds: [0, 1, 2]}
    mlp: {overrides: [ffn=mlp], seeds: [0, 1, 2]}
  contrasts:
    - [oqc_full, afbo]
    - [oqc_lr, afbo]
    - [oqc_full, oqc_full_unprojected]

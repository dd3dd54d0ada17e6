# @package _global_
# oqc sweep cifar100: 32 runs at the paper's size. It needs a GPU; docs/studies.md gives the cost.
# Its table: results/studies/cifar100.md
defaults:
  - override /dataset: cifar100

study:
  description: Every variant on CIFAR-100 at the paper's size, and full OQC without its projection.
  paper_protocol: true
  seeds: [0, 1, 2]  # five for the rows of a contrast
  baseline: afbo
  rows:
    mlp: [ffn=mlp]
    swiglu: [ffn=swiglu]
    afbo: {overrides: [ffn=afbo], seeds: [0, 1, 2, 3, 4]}
    oqc_full: {overrides: [ffn=oqc_full], seeds: [0, 1, 2, 3, 4]}
    oqc_full_unprojected: {overrides: [ffn=oqc_full, ffn.project=false], seeds: [0, 1, 2, 3, 4]}
    oqc_lr: {overrides: [ffn=oqc_lr], seeds: [0, 1, 2, 3, 4]}
    oqc_static: [ffn=oqc_static]
    oqc_dynamic: [ffn=oqc_dynamic]
  contrasts:
    - [oqc_full, afbo]
    - [oqc_lr, afbo]
    - [oqc_full, oqc_full_unprojected]

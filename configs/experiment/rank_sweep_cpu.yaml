# @package _global_
# oqc sweep rank_sweep_cpu: 21 runs, 6 of them shared with optimizer_cpu. About 4 core-hours.
# Its table: oqc tables results/runs --study rank_sweep_cpu
defaults:
  - override /model: tiny
  - override /augment: light

epochs: 5
batch_size: 128
optimizer:
  lr: 8.0e-3  # from lr_search_cpu

study:
  description: >-
    Accuracy on CIFAR-100 against the complement's rank, with a tiny model. Rank 14 is the same share of its
    width as the paper's 56.
  seeds: [0, 1, 2]
  baseline: afbo
  rows:
    afbo: [ffn=afbo]
    oqc_full_r7: [ffn=oqc_full, ffn.rank=7]
    oqc_full_r14: [ffn=oqc_full, ffn.rank=14]
    oqc_full_r28: [ffn=oqc_full, ffn.rank=28]
    oqc_lr_r7: [ffn=oqc_lr, ffn.rank=7]
    oqc_lr_r14: [ffn=oqc_lr, ffn.rank=14]
    oqc_lr_r28: [ffn=oqc_lr, ffn.rank=28]
  contrasts:
    - [oqc_full_r28, oqc_full_r7]
    - [oqc_lr_r14, oqc_lr_r7]
    - [oqc_lr_r14, oqc_lr_r28]

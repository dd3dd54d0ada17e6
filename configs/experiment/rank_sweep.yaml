# @package _global_
# oqc sweep rank_sweep: 37 runs at the paper's size, 11 of them shared with the cifar100 study.
# It needs a GPU; docs/studies.md gives the cost.
# Its table, once it has runs: results/studies/rank_sweep.md
study:
  description: Accuracy on CIFAR-100 against the complement's rank, in both spaces, at matched parameters.
  paper_protocol: true
  seeds: [0, 1, 2]  # five for the rows of a contrast
  baseline: afbo
  rows:
    afbo: [ffn=afbo]
    oqc_full_r16: {overrides: [ffn=oqc_full, ffn.rank=16], seeds: [0, 1, 2, 3, 4]}
    oqc_full_r32: [ffn=oqc_full, ffn.rank=32]
    oqc_full_r56: [ffn=oqc_full, ffn.rank=56]
    oqc_full_r96: {overrides: [ffn=oqc_full, ffn.rank=96], seeds: [0, 1, 2, 3, 4]}
    oqc_lr_r16: {overrides: [ffn=oqc_lr, ffn.rank=16], seeds: [0, 1, 2, 3, 4]}
    oqc_lr_r32: [ffn=oqc_lr, ffn.rank=32]
    oqc_lr_r56: {overrides: [ffn=oqc_lr, ffn.rank=56], seeds: [0, 1, 2, 3, 4]}
    oqc_lr_r96: {overrides: [ffn=oqc_lr, ffn.rank=96], seeds: [0, 1, 2, 3, 4]}
  contrasts:
    - [oqc_full_r96, oqc_full_r16]
    - [oqc_lr_r56, oqc_lr_r16]
    - [oqc_lr_r56, oqc_lr_r96]

# @package _global_
# oqc sweep tinyimagenet: 32 runs at the paper's size. It needs a GPU; docs/studies.md gives the cost.
# Its table, once it has runs: results/studies/tinyimagenet.md
defaults:
  - override /dataset: tinyimagenet

study:
  description: Every variant on TinyImageNet at the paper's size, and full OQC without its projection.
  paper_protocol: true
  seeds: [0, 1, 2]  # five for the rows of a contrast
  baseline: afbo
  rows:
    mlp: [ffn=mlp]
    swiglu: [ffn=swiglu]
    afbo: {overrides: [ffn=afbo], seeds: [0, 1, 2, 3, 4]}
    oqc_full: {overrides: [ffn=oqc_full], seeds: [0, 1, 2, 3, 4]}
    oqc_full_unprojected: [ffn=oqc_full, ffn.project=false]
    oqc_lr: {overrides: [ffn=oqc_lr], seeds: [0, 1, 2, 3, 4]}
    oqc_static: [ffn=oqc_static]
    oqc_dynamic: {overrides: [ffn=oqc_dynamic], seeds: [0, 1, 2, 3, 4]}
  contrasts:
    - [oqc_dynamic, afbo]
    - [oqc_dynamic, oqc_full]
    - [oqc_dynamic, oqc_lr]

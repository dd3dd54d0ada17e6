# @package _global_
# oqc sweep tinyimagenet: 24 runs at the paper's size. It needs a GPU; docs/studies.md gives the cost.
defaults:
  - override /dataset: tinyimagenet

study:
  description: Every variant on TinyImageNet at the paper's size, and full OQC without its projection.
  paper_protocol: true
  seeds: [0, 1, 2]
  baseline: afbo
  rows:
    mlp: [ffn=mlp]
    swiglu: [ffn=swiglu]
    afbo: [ffn=afbo]
    oqc_full: [ffn=oqc_full]
    oqc_full_unprojected: [ffn=oqc_full, ffn.project=false]
    oqc_lr: [ffn=oqc_lr]
    oqc_static: [ffn=oqc_static]
    oqc_dynamic: [ffn=oqc_dynamic]
  contrasts:
    - [oqc_dynamic, afbo]
    - [oqc_dynamic, oqc_full]
    - [oqc_dynamic, oqc_lr]

# @package _global_
# oqc sweep tinyimagenet_cpu: the tinyimagenet study, cut to what two cores can do. 18 runs, about 3 core-hours.
# Its table: oqc tables results/runs --study tinyimagenet_cpu
defaults:
  - override /model: tiny
  - override /dataset: tinyimagenet
  - override /augment: light

epochs: 4
batch_size: 128
optimizer:
  lr: 8.0e-3  # from lr_search_cpu

study:
  description: The OQC variants on TinyImageNet with a tiny model, and full OQC without its projection.
  seeds: [0, 1, 2]
  baseline: afbo
  rows:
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

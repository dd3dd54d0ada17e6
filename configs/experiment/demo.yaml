# @package _global_
# make demo: about a minute on two cores, with no download. Every run should pass 90%.
# Its table: runs/demo/report/README.md
defaults:
  - override /model: tiny
  - override /dataset: digits
  - override /augment: none

epochs: 4
batch_size: 64
optimizer:
  lr: 3.0e-3

study:
  description: A quick look on 8×8 digits. It shows the tools. Its verdicts hold for this toy protocol only.
  seeds: [0, 1, 2]
  baseline: afbo
  rows:
    afbo: [ffn=afbo]
    oqc_lr: [ffn=oqc_lr]
    oqc_dynamic: [ffn=oqc_dynamic]
    # One seed shows what the projection does to the overlap.
    oqc_lr_unprojected: {overrides: [ffn=oqc_lr, ffn.project=false], seeds: [0]}
  contrasts:
    - [oqc_lr, afbo]
    - [oqc_dynamic, afbo]

# @package _global_
# oqc sweep fast_search: 4 recipes of about equal work for cifar100_fast, on a validation split. About 2.5 core-hours.
# Its table: oqc tables results/runs --study fast_search
defaults:
  - override /model: small
  - override /ffn: afbo
  - override /optimizer: muon
  - override /augment: light

epochs: 8
batch_size: 256
holdout: 0.1
model:
  drop_path: 0.0
optimizer:
  lr: 8.0e-3
schedule:
  decay: linear

study:
  description: Recipes for an hour on two cores, compared on a tenth of the CIFAR-100 training set.
  seeds: [0]
  baseline: small
  rows:
    small: []
    small_oqc_lr: [ffn=oqc_lr]
    wide: [model.width=128, model.depth=4, model.heads=4, epochs=7]
    tiny: [model=tiny, epochs=24]

# @package _global_
# oqc sweep adapters_cpu: 27 runs, about 3 core-hours. Needs the adapters extra.
# One recipe for all rows, fixed beforehand from common practice for 1,000-image transfer. Nothing is tuned.
# Its table: results/studies/adapters_cpu.md
defaults:
  - override /adapter: linear_probe
  - override /dataset: cifar100
  - override /augment: light

adapter:
  backbone: facebook/dinov2-small
  image_size: 84  # 6×6 patches, where it is published for 16×16

train_subset: 1000
test_subset: 1000
epochs: 5
batch_size: 32
optimizer:
  lr: 1.0e-3
  weight_decay: 1.0e-4
schedule:
  warmup: 0.1
compile: false  # the runs are too short to win it back
analyze: false

study:
  description: >-
    Adapters on a frozen dinov2-small at 84 px, with 1,000 CIFAR-100 images to train on and 1,000 to test on.
    pfeiffer, houlsby, parallel, lora and oqc have equal trainable parameters; pfeiffer has reduction factor 8,
    and pfeiffer_N has N. One short, untuned recipe serves all rows.
  seeds: [0, 1, 2]
  baseline: linear_probe
  rows:
    linear_probe: [adapter=linear_probe]
    # houlsby and lora adapt two places in each layer, so they get half the bottleneck.
    pfeiffer: [adapter=pfeiffer, adapter.reduction_factor=8]
    houlsby: [adapter=houlsby, adapter.reduction_factor=16]
    parallel: [adapter=parallel, adapter.reduction_factor=8]
    lora: [adapter=lora, adapter.reduction_factor=16]
    oqc: [adapter=oqc, adapter.reduction_factor=8]
    pfeiffer_2: [adapter=pfeiffer, adapter.reduction_factor=2]
    pfeiffer_16: [adapter=pfeiffer, adapter.reduction_factor=16]
    pfeiffer_64: [adapter=pfeiffer, adapter.reduction_factor=64]
  contrasts:
    - [pfeiffer, linear_probe]
    - [oqc, parallel]
    - [oqc, lora]

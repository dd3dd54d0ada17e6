# @package _global_
# oqc sweep optimizer_cpu: 30 runs, about 8 core-hours. Each optimizer's learning rate is from lr_search_cpu.
# Its table: oqc tables results/runs --study optimizer_cpu
defaults:
  - override /model: tiny
  - override /augment: light

epochs: 5
batch_size: 128

study:
  description: Whether the optimizer decides if the complement helps, on CIFAR-100 with a tiny model.
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo_adamw
  rows:
    afbo_adamw: [ffn=afbo, optimizer=adamw, optimizer.lr=8e-3]
    oqc_lr_adamw: [ffn=oqc_lr, optimizer=adamw, optimizer.lr=8e-3]
    oqc_lr_unprojected_adamw: [ffn=oqc_lr, ffn.project=false, optimizer=adamw, optimizer.lr=8e-3]
    afbo_muon: [ffn=afbo, optimizer=muon, optimizer.lr=6e-3]
    oqc_lr_muon: [ffn=oqc_lr, optimizer=muon, optimizer.lr=6e-3]
    oqc_lr_unprojected_muon: [ffn=oqc_lr, ffn.project=false, optimizer=muon, optimizer.lr=6e-3]
  # The ranking reverses if the first two have opposite signs, and both intervals exclude zero.
  contrasts:
    - [oqc_lr_adamw, afbo_adamw]
    - [oqc_lr_muon, afbo_muon]
    - [oqc_lr_muon, oqc_lr_unprojected_muon]

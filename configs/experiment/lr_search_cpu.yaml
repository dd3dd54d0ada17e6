# @package _global_
# oqc sweep lr_search_cpu: 12 short runs on a validation split, about 1.5 core-hours.
# For each optimizer, the learning rate with the best mean of afbo and oqc_lr goes to every row of the four short *_cpu studies.
# Its table: oqc tables results/runs --study lr_search_cpu
defaults:
  - override /model: tiny
  - override /augment: light

epochs: 5
batch_size: 128
holdout: 0.1

study:
  description: One learning rate for each optimizer, chosen on a tenth of the CIFAR-100 training set.
  seeds: [0]
  baseline: afbo_adamw_4e-3
  rows:
    afbo_adamw_2e-3: [ffn=afbo, optimizer=adamw, optimizer.lr=2e-3]
    oqc_lr_adamw_2e-3: [ffn=oqc_lr, optimizer=adamw, optimizer.lr=2e-3]
    afbo_adamw_4e-3: [ffn=afbo, optimizer=adamw, optimizer.lr=4e-3]
    oqc_lr_adamw_4e-3: [ffn=oqc_lr, optimizer=adamw, optimizer.lr=4e-3]
    afbo_adamw_8e-3: [ffn=afbo, optimizer=adamw, optimizer.lr=8e-3]
    oqc_lr_adamw_8e-3: [ffn=oqc_lr, optimizer=adamw, optimizer.lr=8e-3]
    afbo_muon_3e-3: [ffn=afbo, optimizer=muon, optimizer.lr=3e-3]
    oqc_lr_muon_3e-3: [ffn=oqc_lr, optimizer=muon, optimizer.lr=3e-3]
    afbo_muon_6e-3: [ffn=afbo, optimizer=muon, optimizer.lr=6e-3]
    oqc_lr_muon_6e-3: [ffn=oqc_lr, optimizer=muon, optimizer.lr=6e-3]
    afbo_muon_12e-3: [ffn=afbo, optimizer=muon, optimizer.lr=12e-3]
    oqc_lr_muon_12e-3: [ffn=oqc_lr, optimizer=muon, optimizer.lr=12e-3]

# @package _global_
# oqc sweep cifar100_long_cpu: 3 trials or more and 5 runs for each of 6 rows, about 27 core-hours in bfloat16.
# Its table: results/studies/cifar100_long_cpu.md
defaults:
  - override /model: small
  - override /augment: light

epochs: 16
batch_size: 128
model:
  depth: 4
  width: 128
  heads: 4

study:
  description: Whether OQC gains on CIFAR-100 in longer training, and whether it mainly makes up for a host that starts small.
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  search:
    grid: {optimizer.lr: [2.0e-3, 4.0e-3, 8.0e-3]}
    extend: 3
    length: 0.33
  rows:
    afbo: [ffn=afbo]
    oqc_full: [ffn=oqc_full]
    afbo_stock: [ffn=afbo, ffn.init=stock]
    oqc_full_stock: [ffn=oqc_full, ffn.init=stock]
    oqc_full_unprojected_stock: [ffn=oqc_full, ffn.project=false, ffn.init=stock]
    oqc_lr_stock: [ffn=oqc_lr, ffn.init=stock]
  # How the first two differ is claim 10 of the results.
  contrasts:
    - [oqc_full, afbo]
    - [oqc_full_stock, afbo_stock]
    - [oqc_full_stock, oqc_full_unprojected_stock]

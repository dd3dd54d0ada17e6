# @package _global_
# oqc sweep cifar100_stock: 20 runs at the paper's size. It needs a GPU; docs/studies.md gives the cost.
# Its table, once it has runs: results/studies/cifar100_stock.md
defaults:
  - override /dataset: cifar100

study:
  description: The paper's comparison on CIFAR-100 at its size, from the starting weights of a stock ViT.
  paper_protocol: true
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  rows:
    afbo: [ffn=afbo, ffn.init=stock]
    oqc_full: [ffn=oqc_full, ffn.init=stock]
    oqc_full_unprojected: [ffn=oqc_full, ffn.project=false, ffn.init=stock]
    oqc_lr: [ffn=oqc_lr, ffn.init=stock]
  contrasts:
    - [oqc_full, afbo]
    - [oqc_lr, afbo]
    - [oqc_full, oqc_full_unprojected]

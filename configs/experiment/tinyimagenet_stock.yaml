# @package _global_
# oqc sweep tinyimagenet_stock: 15 runs at the paper's size. It needs a GPU; docs/studies.md gives the cost.
# Its table, once it has runs: results/studies/tinyimagenet_stock.md
defaults:
  - override /dataset: tinyimagenet

study:
  description: The paper's comparison on TinyImageNet at its size, from the starting weights of a stock ViT.
  paper_protocol: true
  seeds: [0, 1, 2, 3, 4]
  baseline: afbo
  rows:
    afbo: [ffn=afbo, ffn.init=stock]
    oqc_lr: [ffn=oqc_lr, ffn.init=stock]
    oqc_dynamic: [ffn=oqc_dynamic, ffn.init=stock]
  contrasts:
    - [oqc_dynamic, afbo]
    - [oqc_dynamic, oqc_lr]

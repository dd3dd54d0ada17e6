# @package _global_
# oqc sweep leaderboard: 3 trials or more and 3 runs for each of 17 layers. `oqc compare` trains under this protocol.
# A run takes about 10 minutes on one core in bfloat16, and a trial half of that. The table: results/README.md.
defaults:
  - override /model: tiny
  - override /dataset: cifar100
  - override /augment: light

epochs: 8
batch_size: 128
evaluate_every: null
analyze: false

study:
  description: Every bundled feed-forward layer at matched parameters, each with its own learning rate.
  seeds: [0, 1, 2]
  baseline: mlp
  search:
    grid: {optimizer.lr: [2.0e-3, 4.0e-3, 8.0e-3]}
    extend: 3
    length: 0.5
  rows:
    mlp: [ffn=mlp]
    relu2: [ffn=relu2]
    starrelu: [ffn=starrelu]
    xielu: [ffn=xielu]
    polynorm: [ffn=polynorm]
    grn: [ffn=grn]
    swiglu: [ffn=swiglu]
    geglu: [ffn=geglu]
    bilinear: [ffn=bilinear]
    moe: [ffn=moe]
    mixffn: [ffn=mixffn]
    convglu: [ffn=convglu]
    afbo: [ffn=afbo]
    oqc_full: [ffn=oqc_full]
    oqc_lr: [ffn=oqc_lr]
    oqc_static: [ffn=oqc_static]
    oqc_dynamic: [ffn=oqc_dynamic]

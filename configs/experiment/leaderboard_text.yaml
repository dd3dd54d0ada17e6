# @package _global_
# oqc sweep leaderboard_text: 3 trials or more and 3 runs for each of 15 layers.
# On text, `oqc compare` trains under this protocol.
defaults:
  - override /model: compact
  - override /dataset: wikitext2

dataset:
  context: 64
train_subset: 4318859  # 40% of WikiText-2's training text
epochs: 1
batch_size: 32
optimizer:
  betas: [0.9, 0.95]
analyze: false

study:
  description: The bundled feed-forward layers in a language model, at matched parameters, each with its own learning rate.
  seeds: [0, 1, 2]
  baseline: mlp
  search:
    grid: {optimizer.lr: [1.0e-3, 2.0e-3, 4.0e-3]}
    extend: 3
  rows:
    mlp: [ffn=mlp]
    relu2: [ffn=relu2]
    swiglu: [ffn=swiglu]
    geglu: [ffn=geglu]
    bilinear: [ffn=bilinear]
    xielu: [ffn=xielu]
    polynorm: [ffn=polynorm]
    moe: [ffn=moe]
    mixffn: [ffn=mixffn]
    convglu: [ffn=convglu]
    canon: [ffn=canon]
    afbo: [ffn=afbo]
    oqc_full: [ffn=oqc_full]
    oqc_lr: [ffn=oqc_lr]
    oqc_full_swiglu: [ffn=oqc_full, ffn.host=swiglu]
  contrasts:
    - [swiglu, mlp]  # a known effect, which shows whether this study can see one
    - [oqc_full, afbo]
    - [oqc_full_swiglu, swiglu]

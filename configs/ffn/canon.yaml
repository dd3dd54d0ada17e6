# SwiGLU with a short causal convolution beside each branch (Allen-Zhu 2025, Canon-D). Only for text.
defaults: [oqc_lr, _self_]

name: canon
host: canon
space: null

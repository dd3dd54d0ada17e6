# The MLP with a depthwise convolution (Xie et al. 2021, SegFormer): locality without gating.
defaults: [oqc_lr, _self_]

name: mixffn
host: mixffn
space: null

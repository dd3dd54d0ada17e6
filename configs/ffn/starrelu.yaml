# The MLP with a squared ReLU that is scaled and shifted (Yu et al. 2022, MetaFormer Baselines).
defaults: [oqc_lr, _self_]

name: starrelu
host: starrelu
space: null

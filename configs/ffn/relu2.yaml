# The MLP with a squared ReLU (So et al. 2021, Primer).
defaults: [oqc_lr, _self_]

name: relu2
host: relu2
space: null

# The usual MLP, which sets the parameter budget.
defaults: [oqc_lr, _self_]

name: mlp
host: mlp
space: null

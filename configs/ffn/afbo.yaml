# The paper's baseline: the asymmetric factorized bilinear operation.
defaults: [oqc_lr, _self_]

name: afbo
space: null

# The MLP with global response normalisation (Woo et al. 2023, ConvNeXt V2).
defaults: [oqc_lr, _self_]

name: grn
host: grn
space: null

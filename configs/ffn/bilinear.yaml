# A gated linear unit with no activation (Shazeer 2020).
defaults: [oqc_lr, _self_]

name: bilinear
host: bilinear
space: null

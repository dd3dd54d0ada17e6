# A gated linear unit with GELU (Shazeer 2020).
defaults: [oqc_lr, _self_]

name: geglu
host: geglu
space: null

# A gated linear unit with SiLU.
defaults: [oqc_lr, _self_]

name: swiglu
host: swiglu
space: null

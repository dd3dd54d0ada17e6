# Full OQC: the complement is made orthogonal at the hidden width.
defaults: [oqc_lr, _self_]

name: oqc_full
space: hidden

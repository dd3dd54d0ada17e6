# The MLP with PolyNorm, a learned sum of three normalised powers (Zhuo et al. 2024).
defaults: [oqc_lr, _self_]

name: polynorm
host: polynorm
space: null

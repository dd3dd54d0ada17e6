# The MLP with xIELU, an activation with two learned slopes (Huang and Schlag 2024).
defaults: [oqc_lr, _self_]

name: xielu
host: xielu
space: null

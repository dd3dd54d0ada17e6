# OQC-LR with a gate for each token.
defaults: [oqc_lr, _self_]

name: oqc_dynamic
gate: token

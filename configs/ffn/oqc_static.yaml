# OQC-LR with a gate for each channel.
defaults: [oqc_lr, _self_]

name: oqc_static
gate: channel

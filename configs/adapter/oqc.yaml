# A complement beside the feed-forward layer: z + g·Up(reject(rms(Ux ⊙ Vx), rms(Pz))).
# Its rank is half the bottleneck size, which gives it about as many parameters as parallel.
defaults: [linear_probe, _self_]

name: oqc
kind: oqc
reduction_factor: 16  # bottleneck = width // reduction_factor; one number, or one for each layer
size: null  # or the bottleneck itself
layers: null  # all, or a list such as [0, 1, -1]
at: [ffn]  # attention, ffn
project: true
gate: scalar  # fixed, scalar, channel or token
gate_init: -2.0  # a logit

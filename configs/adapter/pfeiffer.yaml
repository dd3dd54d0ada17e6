# A bottleneck after the feed-forward layer: its output z becomes z + Up(act(Down z)).
defaults: [linear_probe, _self_]

name: pfeiffer
kind: sequential
reduction_factor: 16  # bottleneck = width // reduction_factor; one number, or one for each layer
size: null  # or the bottleneck itself
layers: null  # all, or a list such as [0, 1, -1]
at: [ffn]  # attention, ffn
activation: gelu
scale: 1.0

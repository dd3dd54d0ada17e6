# LoRA adds (α/m)·BA to a weight matrix. Its rank m is the bottleneck size.
defaults: [linear_probe, _self_]

name: lora
kind: lora
reduction_factor: 16  # bottleneck = width // reduction_factor; one number, or one for each layer
size: null  # or the bottleneck itself
layers: null  # all, or a list such as [0, 1, -1]
at: [query, value]  # query, key, value, output, ffn
alpha: null  # null sets it to the rank

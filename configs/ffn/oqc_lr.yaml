# OQC-LR: the complement is made orthogonal in rank space. The other variants change a few of these keys.
name: oqc_lr
_target_: oqc.FeedForward

match: true  # choose the hidden width that matches the MLP's parameters; macs matches its multiply-adds
hidden: null  # a fixed hidden width instead

# Two more keys are not set here, because users' own layers may extend this file:
#   init: fan_in           or stock, the initialization of a stock ViT
#   gccm_order: by_linear  or by_chunk; see docs/method.md

host: afbo  # the base layer; or any other layer of this folder that has no complement, except moe
activation: null  # the base layer's own
spatial: true  # false drops what mixes tokens: the convolutions, or grn's norm
kernel_size: 3
occm_groups: 4
gccm_groups: 2

space: rank  # hidden, rank, or null for no complement
rank: null  # 56/256 of the model's width
reduction_factor: null  # or rank = width // reduction_factor
feature: quadratic  # or linear
project: true
gate: scalar  # fixed, scalar, channel or token
gate_init: -2.0  # a logit
eps: 1.0e-6
factored: true  # the same function, without forming the complement at the hidden width

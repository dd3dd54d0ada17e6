# Muon for the blocks' matrices, scaled to AdamW's update size; AdamW at the same learning rate for the rest.
# Matrices count as they are stored, so qkv, [U; V] and a channel map's groups are one each.
name: muon
_target_: oqc.training.optimizers.muon
lr: 2.0e-3  # the peak learning rate
weight_decay: 0.05
momentum: 0.95
betas: [0.9, 0.999]

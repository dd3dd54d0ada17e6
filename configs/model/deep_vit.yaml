# The paper's backbone.
name: deep_vit
depth: 8
width: 256
heads: 8
patch_size: null  # an eighth of the image, at least 2 px
mlp_ratio: 4  # the budget: the whole model's parameters with an MLP of this ratio
match_tolerance: 0.005
readout: penultimate  # or last
readout_init: -2.0
drop_path: 0.1

name: adamw
_target_: oqc.training.optimizers.adamw
lr: 1.0e-3  # the peak learning rate
weight_decay: 0.05
betas: [0.9, 0.999]

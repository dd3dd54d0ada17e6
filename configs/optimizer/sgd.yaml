# With Nesterov momentum.
name: sgd
_target_: oqc.training.optimizers.sgd
lr: 0.1  # the peak learning rate
weight_decay: 5.0e-4
momentum: 0.9

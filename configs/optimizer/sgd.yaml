# With Nesterov momentum.
name: sgd
lr: 0.1  # the peak rate
weight_decay: 5.0e-4
momentum: 0.9

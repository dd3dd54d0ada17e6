# @package _global_
# oqc sweep mlp_rate_cpu: 2 short runs on a validation split, about half a core-hour.
# The learning rate of cifar100_cpu was chosen without mlp, which trains badly there. This check changes no protocol.
# Its table: oqc tables results/runs --study mlp_rate_cpu
defaults:
  - override /model: small
  - override /ffn: mlp
  - override /augment: light

epochs: 2
batch_size: 128
holdout: 0.1

study:
  description: >-
    Whether the learning rate of cifar100_cpu is too high for mlp, on a tenth of the CIFAR-100 training set.
    It was written after the first result of mlp in that study.
  seeds: [0]
  baseline: mlp_8e-3
  rows:
    mlp_8e-3: [optimizer.lr=8e-3]
    mlp_2e-3: [optimizer.lr=2e-3]

# @package _global_
# oqc sweep deep_vit_check: the default command, cut to 6 epochs. About 4 core-hours.
# Its table: oqc tables results/runs --study deep_vit_check
epochs: 6

study:
  description: A check that the default model and recipe learn. It compares nothing.
  seeds: [0]
  baseline: oqc_lr
  rows:
    oqc_lr: [ffn=oqc_lr]

# @package _global_
# Our recipe for an hour on two cores. It is quickest with a process on each:
#   OMP_NUM_THREADS=1 torchrun --standalone --nproc-per-node=2 train.py -m experiment=cifar100_fast
# Shape, layer, optimizer and schedule are from fast_search. The run is three times as long as that
# search's, so it has RandAugment and twice the weight decay: a guess that was not tuned.
# Of AFBO's shapes `tiny` led there, but its curve had flattened, so this takes the wide one.
# Its table: oqc tables results/runs --study cifar100_fast
defaults:
  - override /model: small
  - override /optimizer: muon
  - override /augment: standard

epochs: 22
batch_size: 256
model:
  depth: 4
  width: 128
  heads: 4
  drop_path: 0.0
optimizer:
  lr: 8.0e-3
  weight_decay: 0.1
schedule:
  decay: linear

study:
  description: Our own recipe for CIFAR-100 in an hour on two cores, with no outside data. It compares nothing.
  seeds: [0]
  baseline: oqc_lr
  rows:
    oqc_lr: [ffn=oqc_lr]

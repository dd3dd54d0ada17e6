seed: 2
epochs: 8
batch_size: 128
clip_norm: 1.0
train_subset: null
test_subset: null
holdout: 0.0
tag: null
model:
  name: tiny
  depth: 4
  width: 64
  heads: 2
  mlp_ratio: 4.0
  match_tolerance: 0.01
  patch_size: 4
  readout: penultimate
  readout_init: -2.0
  drop_path: 0.1
ffn:
  name: polynorm
  _target_: oqc.FeedForward
  label: null
  match: true
  hidden: null
  multiple: null
  gccm_order: null
  host: polynorm
  activation: polynorm
  space: null
  factored: true
  init: fan_in
adapter: null
dataset:
  kind: cifar100
  name: cifar100
  path: null
  test_share: null
  fingerprint: null
  image_size: 32
  allow_partial: false
  train: null
  test: null
  exclude: null
  labels: null
  image_column: null
  label_column: null
  split_column: null
  group_column: null
  white_level: null
optimizer:
  name: adamw
  _target_: oqc.training.optimizers.adamw
  lr: 0.004
  weight_decay: 0.05
  betas:
  - 0.9
  - 0.999
schedule:
  warmup: 0.05
  decay: cosine
data_dir: '.../data'
output_dir: '.../study'
device: auto
precision: auto
compile: auto
cuda_graphs: true
micro_batch: auto
checkpoint_minutes: 5.0
evaluate_every: null
analyze: false
rerun: false
logger:
  name: none
  project: null
  entity: null
  mode: null
augment:
  name: light
  crop_padding: 0.125
  flip: true
  randaugment_ops: 0
  randaugment_magnitude: 9
  mixup: 0.0
  cutmix: 0.0
  erasing: 0.0
label_smoothing: 0.1

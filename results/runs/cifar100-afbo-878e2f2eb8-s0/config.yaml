seed: 0
epochs: 16
batch_size: 128
label_smoothing: 0.1
clip_norm: 1.0
train_subset: null
test_subset: null
holdout: 0.0
tag: null
model:
  name: compact
  depth: 4
  width: 128
  heads: 4
  patch_size: 4
  mlp_ratio: 4.0
  match_tolerance: 0.01
  readout: penultimate
  readout_init: -2.0
  drop_path: 0.1
ffn:
  name: afbo
  _target_: oqc.FeedForward
  match: true
  hidden: null
  multiple: 4
  gccm_order: by_linear
  host: afbo
  activation: silu
  spatial: true
  kernel_size: 3
  occm_groups: 4
  gccm_groups: 2
  space: null
  factored: true
  init: fan_in
adapter: null
dataset:
  kind: cifar100
  name: cifar100
  image_size: 32
  allow_partial: false
  path: null
  test_share: null
  fingerprint: null
  train: null
  test: null
  labels: null
  image_column: null
  label_column: null
  split_column: null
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
augment:
  name: light
  crop_padding: 0.125
  flip: true
  randaugment_ops: 0
  randaugment_magnitude: 9
  mixup: 0.0
  cutmix: 0.0
  erasing: 0.0
data_dir: '.../data'
output_dir: '.../study'
device: auto
precision: auto
compile: auto
cuda_graphs: true
micro_batch: auto
checkpoint_minutes: 5.0
analyze: true
rerun: false
logger:
  name: none
  project: null
  entity: null
  mode: null

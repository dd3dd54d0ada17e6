seed: 0
epochs: 6
batch_size: 512
label_smoothing: 0.1
clip_norm: 1.0
train_subset: null
test_subset: null
holdout: 0.0
tag: null
model:
  name: deep_vit
  depth: 8
  width: 256
  heads: 8
  patch_size: 4
  mlp_ratio: 4.0
  match_tolerance: 0.005
  readout: penultimate
  readout_init: -2.0
  drop_path: 0.1
ffn:
  name: oqc_lr
  _target_: oqc.FeedForward
  match: true
  hidden: null
  multiple: 4
  host: afbo
  activation: silu
  spatial: true
  kernel_size: 3
  occm_groups: 4
  gccm_groups: 2
  space: rank
  rank: 56
  feature: quadratic
  project: true
  gate: scalar
  gate_init: -2.0
  eps: 1.0e-06
  factored: true
adapter: null
dataset:
  kind: cifar100
  name: cifar100
  image_size: 32
  allow_partial: false
  path: null
  test_share: null
optimizer:
  name: adamw
  lr: 0.001
  weight_decay: 0.05
  betas:
  - 0.9
  - 0.999
  momentum: null
schedule:
  warmup: 0.05
  decay: cosine
augment:
  name: standard
  crop_padding: 0.125
  flip: true
  randaugment_ops: 2
  randaugment_magnitude: 9
  mixup: 0.0
  cutmix: 0.0
  erasing: 0.0
data_dir: '.../data'
output_dir: '.../runs'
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

seed: 2
epochs: 5
batch_size: 32
label_smoothing: 0.1
clip_norm: 1.0
train_subset: 1000
test_subset: 1000
holdout: 0.0
tag: null
model: null
ffn: null
adapter:
  name: pfeiffer
  kind: sequential
  backbone: facebook/dinov2-small
  backbone_path: null
  backbone_digest: null
  image_size: 84
  reduction_factor: 64
  size: null
  layers: null
  at:
  - ffn
  activation: gelu
  scale: 1.0
  alpha: null
  project: null
  gate: null
  gate_init: null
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
  weight_decay: 0.0001
  betas:
  - 0.9
  - 0.999
  momentum: null
schedule:
  warmup: 0.1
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
output_dir: '.../runs'
device: auto
precision: auto
compile: false
cuda_graphs: true
micro_batch: auto
checkpoint_minutes: 5.0
analyze: false
rerun: false
logger:
  name: none
  project: null
  entity: null
  mode: null

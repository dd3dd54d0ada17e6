seed: 0
epochs: 1
batch_size: 32
clip_norm: 1.0
train_subset: 4318859
test_subset: null
holdout: 0.0
tag: null
model:
  name: compact
  depth: 4
  width: 128
  heads: 4
  mlp_ratio: 4.0
  match_tolerance: 0.01
ffn:
  name: moe
  _target_: oqc.MixtureOfExperts
  label: null
  match: true
  hidden: null
  multiple: null
  gccm_order: null
  experts: 4
  top: 2
  balance: 0.01
  init: fan_in
adapter: null
dataset:
  kind: wikitext2
  name: wikitext2
  path: null
  test_share: null
  fingerprint: null
  context: 64
  files: null
  test: null
optimizer:
  name: adamw
  _target_: oqc.training.optimizers.adamw
  lr: 0.002
  weight_decay: 0.05
  betas:
  - 0.9
  - 0.95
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
evaluate_every: 1
analyze: false
rerun: false
logger:
  name: none
  project: null
  entity: null
  mode: null

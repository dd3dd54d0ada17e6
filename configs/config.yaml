# The default run: OQC-LR in the paper's Deep-ViT on CIFAR-100. docs/configuration.md describes every key.
defaults:
  - _self_
  - model: deep_vit
  - ffn: oqc_lr
  - augment: standard
  - dataset: cifar100  # a text clears the keys above that apply only to images
  - optimizer: adamw
  - adapter: null  # a pretrained backbone in place of model and ffn
  - logger: none
  - experiment: null

seed: 0  # not a group, or Hydra would read seed=1 as the choice of a file
epochs: 50
batch_size: 512  # global: over all devices and micro-batches
label_smoothing: 0.1
clip_norm: 1.0
schedule:
  warmup: 0.05  # share of all steps
  decay: cosine

train_subset: null  # a number of images (class-balanced) or of bytes, the same for every seed
test_subset: null
holdout: 0.0  # the share of the training set to use as a validation split; such a run never sees the test set
tag: null  # any label; a new one makes a new run

# The keys below do not change the result, so they are not part of the run's hash.
data_dir: null  # $OQC_DATA_DIR, else the user's cache folder
output_dir: runs
device: auto  # CUDA, else MPS, else the CPU
precision: auto
compile: auto
cuda_graphs: true
micro_batch: auto  # examples in one forward pass
checkpoint_minutes: 5
evaluate_every: 1  # epochs; the last one is always evaluated, and with null no other
analyze: true
rerun: false  # archive an existing run and train it again

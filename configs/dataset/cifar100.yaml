kind: cifar100
name: cifar100
image_size: 32
path: null  # a copy under any name; else data_dir is searched
allow_partial: false  # accept a copy with other counts than the official ones

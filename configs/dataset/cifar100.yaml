kind: cifar100
name: cifar100
image_size: 32
allow_partial: false  # accept a copy with other counts than the official ones

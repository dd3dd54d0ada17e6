kind: cifar100
name: cifar100
image_size: 32
path: null  # a folder or archive of the dataset. If null, data_dir is searched
allow_partial: false  # accept a copy whose image counts differ from the official ones

defaults: [none, _self_]

name: light
crop_padding: 0.125
flip: null  # mirror only the datasets that are known to allow it: cifar100 and tinyimagenet

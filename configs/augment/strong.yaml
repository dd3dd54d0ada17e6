defaults: [standard, _self_]

name: strong
mixup: 0.8
cutmix: 1.0
erasing: 0.25

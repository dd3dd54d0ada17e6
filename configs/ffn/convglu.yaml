# A gated linear unit whose gate is convolved (Shi 2024, TransNeXt): the layer most like AFBO.
defaults: [oqc_lr, _self_]

name: convglu
host: convglu
space: null

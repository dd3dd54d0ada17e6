defaults: [light, _self_]

name: standard
randaugment_ops: 2

defaults: [deep_vit, _self_]

name: compact
depth: 4
width: 128
heads: 4
match_tolerance: 0.01

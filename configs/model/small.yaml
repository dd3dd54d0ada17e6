defaults: [deep_vit, _self_]

name: small
depth: 6
width: 96
heads: 3
match_tolerance: 0.01

defaults: [deep_vit, _self_]

name: tiny
depth: 4
width: 64
heads: 2
match_tolerance: 0.01

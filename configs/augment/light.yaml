defaults: [none, _self_]

name: light
crop_padding: 0.125
flip: true

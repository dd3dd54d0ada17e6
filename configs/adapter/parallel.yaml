# z + scale·Up(act(Down x)), beside the FFN, whose input is x.
defaults: [pfeiffer, _self_]

name: parallel
kind: parallel

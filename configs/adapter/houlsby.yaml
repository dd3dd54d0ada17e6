# A bottleneck after attention as well: twice the parameters of pfeiffer at the same reduction factor.
defaults: [pfeiffer, _self_]

name: houlsby
at: [attention, ffn]

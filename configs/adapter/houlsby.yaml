# A bottleneck after both attention and the feed-forward layer. It has twice the parameters of pfeiffer.
defaults: [pfeiffer, _self_]

name: houlsby
at: [attention, ffn]

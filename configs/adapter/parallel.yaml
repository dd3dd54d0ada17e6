# A bottleneck beside the feed-forward layer, which maps x to z. The output becomes z + scale·Up(act(Down x)).
defaults: [pfeiffer, _self_]

name: parallel
kind: parallel

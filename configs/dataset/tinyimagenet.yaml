kind: tinyimagenet
name: tinyimagenet
image_size: 64
allow_partial: false  # accept a copy with other counts than the official ones

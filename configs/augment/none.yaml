name: none
crop_padding: 0.0  # share of the image's side
flip: false
randaugment_ops: 0
randaugment_magnitude: 9  # of 30
mixup: 0.0  # the Beta distribution's α; 0 is off
cutmix: 0.0
erasing: 0.0  # probability

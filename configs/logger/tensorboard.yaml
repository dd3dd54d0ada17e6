# Needs the tensorboard extra. See the curves with `tensorboard --logdir runs/tensorboard`.
name: tensorboard

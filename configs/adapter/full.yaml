# Full fine-tuning. It usually needs a far lower optimizer.lr than the adapters.
defaults: [linear_probe, _self_]

name: full
kind: full

# A new head on a frozen backbone. The other adapters add to these keys; docs/adapter-runs.md describes them.
name: linear_probe
kind: none
backbone: facebook/dinov2-small  # a name of transformers or timm, a model's folder, or a finished run
image_size: null  # null keeps the backbone's own size

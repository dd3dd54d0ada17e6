"""Image classification: Deep-ViT or a pretrained backbone, and the datasets. `task.py` joins them to the trainer."""

"""`oqc bench`: the variants beside the usual set-up with timm or transformers, measured in turns within one process."""

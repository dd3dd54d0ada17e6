"""`oqc bench`: the variants beside the usual timm set-up, measured in turns within one process."""

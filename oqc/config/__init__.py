"""Hydra composition -> checked, typed settings. Nothing beyond this package sees a DictConfig."""

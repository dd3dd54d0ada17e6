"""Faster ways to compute the afbo host. `hosts.AFBO` is the definition that they are tested against."""

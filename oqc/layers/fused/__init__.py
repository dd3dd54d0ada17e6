"""Faster ways to compute the convolutional base layers. `hosts.py` has the definitions that they are tested against."""

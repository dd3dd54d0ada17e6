"""Measurements of one trained model. docs/analyses.md defines them."""

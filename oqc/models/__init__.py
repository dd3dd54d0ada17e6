"""Whole models: Deep-ViT on timm, parameter matching, and our layers inside other models."""

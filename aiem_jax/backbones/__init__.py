"""Pretrained weights, read from safetensors."""

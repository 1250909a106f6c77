"""Pretrained weights, read from safetensors. Each family is one file with one `Backbone`."""

"""Flax modules and the import of pretrained weights."""

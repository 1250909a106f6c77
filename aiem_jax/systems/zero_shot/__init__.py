"""Captions with no training."""

"""Pretraining on captioned images."""

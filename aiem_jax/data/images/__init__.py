"""Captioned images, for pretraining."""

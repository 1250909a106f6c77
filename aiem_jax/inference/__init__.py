"""Beam search, the Captioner and its output formats."""

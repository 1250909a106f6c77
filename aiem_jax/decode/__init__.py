"""Beam search, the grammar of targets, and choosing events."""

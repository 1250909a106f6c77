"""Scores for dense video captions."""

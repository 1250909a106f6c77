"""Estimates what fits on a topology."""

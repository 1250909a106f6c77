"""Trains the two-stage system, one stage after another, on the one train loop."""

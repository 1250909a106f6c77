"""Trains and scores each row of an ablation."""

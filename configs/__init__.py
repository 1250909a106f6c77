"""Presets, installed as `aiem_jax.configs`."""

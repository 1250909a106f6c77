"""AIEM: online captioning with retrieved action phrases."""

"""From captions to action phrases to an embedding table."""

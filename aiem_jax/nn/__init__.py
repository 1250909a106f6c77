"""The transformer block, attention and the sharding rules."""

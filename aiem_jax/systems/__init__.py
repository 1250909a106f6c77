"""The captioning systems. Each holds its own settings, model, loss and decoding."""

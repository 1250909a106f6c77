"""The vocabulary, time tokens and training targets."""

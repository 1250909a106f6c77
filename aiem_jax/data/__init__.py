"""From users' files to batches. Only `records` and `tasks` import TensorFlow."""

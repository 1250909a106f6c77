"""One small reader for each annotation format, and the one rule for video ids."""

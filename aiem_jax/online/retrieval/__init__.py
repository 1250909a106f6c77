"""Retrieves sentences or phrases for a span: a top-k on the device, and a re-ranker."""

"""The composition that first detects spans, and then describes each."""

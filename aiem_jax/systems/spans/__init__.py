"""Live captioning of uncut video: score whole spans, then word those that are chosen."""

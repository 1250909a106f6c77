"""The second paper's offline system: proposals first, then a caption for each."""

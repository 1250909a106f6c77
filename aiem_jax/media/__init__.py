"""Reading videos and feature files, and tiling frames into grids."""

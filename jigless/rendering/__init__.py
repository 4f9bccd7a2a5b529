"""The one rasteriser, and the random scenes and simulated camera built on it."""

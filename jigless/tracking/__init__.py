"""Aligning CAD models to the picture: from rough hypotheses to poses, and from frame to frame."""

"""Markerless 6D poses and assembly guidance, learnt from CAD alone."""

"""Labels, axes and outlines: as 3D primitives, and drawn on a picture."""

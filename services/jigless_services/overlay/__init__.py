"""Labels, axes and outlines as a service."""

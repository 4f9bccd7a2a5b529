"""Scaled-YOLOv4, PoET, and the model that joins them."""

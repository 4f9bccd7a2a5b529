"""Scaled-YOLOv4 as a service."""

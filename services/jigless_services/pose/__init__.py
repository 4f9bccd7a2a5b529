"""PoET, alignment and tracking as a service."""

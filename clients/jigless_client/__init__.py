"""The Python client (`jigless_client.client`) and the webcam client. Neither needs torch."""

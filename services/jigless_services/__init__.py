"""The four gRPC services, and the commands that run them."""

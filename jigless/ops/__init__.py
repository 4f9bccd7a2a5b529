"""Custom operators: a CUDA kernel beside a PyTorch reference."""

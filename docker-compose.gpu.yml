# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  build:
    args:
      TORCH_INDEX: https://pypi.org/simple
  environment:
    NVIDIA_DRIVER_CAPABILITIES: compute,graphics,utility
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  detection: *gpu
  pose: *gpu
  datagen: *gpu
  training: *gpu

"""Detector plus PoET alone, with random weights: one 640x480 picture and 8 boxes."""

import json
import timeit

import numpy as np
import torch

from jigless.networks.device import best_device, reduced_precision
from jigless.networks.model import PRESETS, Model, ModelConfig
from jigless.workspace import Workspace


@torch.inference_mode()
def milliseconds(preset: str, device: torch.device) -> float:
    model = Model(ModelConfig.of(preset, 420, Workspace.open("demo").parts)).for_inference(device)
    image = torch.randint(256, (1, 480, 640, 3), dtype=torch.uint8, device=device)
    boxes = (300 * torch.rand(1, 8, 2, device=device)).repeat(1, 1, 2) + torch.tensor([0, 0, 90, 70], device=device)

    def run() -> None:
        with reduced_precision(device):
            _, features, shapes = model.look(image)
            model.poet(features, shapes, boxes)[-1].position.cpu()

    return round(1000 * float(np.median(timeit.repeat(run, number=1, repeat=12)[3:])), 1)


if __name__ == "__main__":
    print(json.dumps({f"{preset}_ms": milliseconds(preset, best_device()) for preset in PRESETS}))

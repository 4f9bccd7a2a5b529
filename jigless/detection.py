"""The detection stage: boxes, and the features that PoET reads."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from jigless.geometry import Array
from jigless.networks.device import reduced_precision
from jigless.networks.model import Model
from jigless.networks.yolo import decode_boxes, flatten_outputs

LEAST_SCORE = 0.05
MAX_BOXES = 200
_SAME_BOX_IOU = 0.62  # whatever the class, since PoET reads that again


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: Array  # [n, 4] corners in the view's pixels, float32
    scores: Array
    features: Array  # [cells, width], float16; empty without boxes
    shapes: list[int]


Detect = Callable[[Array], Detections]


class Detector:
    def __init__(self, model: Model) -> None:
        self._model, self._device = model, model.detector.anchors.device

    @torch.inference_mode()
    def __call__(self, view: Array) -> Detections:
        with reduced_precision(self._device):
            outputs, features, shapes = self._model.look(torch.tensor(view, device=self._device)[None])
        predictions = flatten_outputs(outputs)[0]
        likely = (predictions[:, 4].sigmoid() > LEAST_SCORE).nonzero()[:, 0]
        chosen = predictions[likely]
        found = decode_boxes(chosen, self._model.detector.slots(outputs)[likely])
        boxes, scores = found.cpu().numpy(), chosen[:, 4].sigmoid().cpu().numpy()
        sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        survivors = cv2.dnn.NMSBoxes(sized, scores.tolist(), LEAST_SCORE, _SAME_BOX_IOU)
        kept = np.array(survivors[:MAX_BOXES], np.intp)
        cells = features[0] if len(kept) else features[0, :0]
        return Detections(boxes[kept], scores[kept], cells.half().cpu().numpy(), shapes)

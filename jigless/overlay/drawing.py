"""Primitives and captions drawn on an RGB picture, in place."""

from functools import lru_cache

import cv2
import numpy as np

from jigless.camera import Camera
from jigless.geometry import Array
from jigless.v1 import types_pb2 as pb

_FRACTION_BITS = 4
_PLATE = (18, 20, 26)


def draw_primitives(image: Array, camera: Camera, drawing: pb.Primitives) -> None:
    weight = max(round(camera.height / 700), 1)
    for lines in sorted(drawing.lines, key=lambda lines: lines.kind):
        pixels = camera.project(np.array(lines.segments).reshape(-1, 2, 3))
        fixed = (pixels[(np.abs(pixels) < 1e5).all((1, 2))] * 2**_FRACTION_BITS).round().astype(np.int32)
        thickness = weight + (lines.kind == pb.LINE_KIND_AXIS)
        cv2.polylines(image, list(fixed), False, _rgb(lines.colour), thickness, cv2.LINE_AA, _FRACTION_BITS)
    taken: list[tuple[int, int, int]] = []
    for label in drawing.labels:
        anchor = camera.project(np.array(label.position))
        if not np.isfinite(anchor).all():
            continue
        plate = _plate(label.text, label.colour, _text_size(image))
        height, width = plate.shape[:2]
        left = int(np.clip(anchor[0] - width / 2, 0, max(camera.width - width, 0)))
        top = int(np.clip(anchor[1] - height - 3, 0, max(camera.height - height, 0)))
        while top > 0 and any(left < right and x < left + width and abs(y - top) <= height for x, right, y in taken):
            top -= 2
        taken.append((left, left + width, top))
        _paste(image, plate, left, top)


def draw_caption(image: Array, text: str) -> None:
    """In the bottom left corner."""
    plate = _plate(text, 0xFFFFFF, _text_size(image))
    _paste(image, plate, 8, image.shape[0] - len(plate) - 8)


def _text_size(image: Array) -> int:
    return max(image.shape[0] // 46, 12)


def _rgb(colour: int) -> tuple[int, ...]:
    return tuple(colour.to_bytes(3))


@lru_cache(maxsize=512)
def _plate(text: str, colour: int, size: int) -> Array:
    font, margin = cv2.FontFace("sans"), size // 3
    width = cv2.getTextSize((0, 0), text, (0, 0), font, size, 500)[2]
    plate = np.full((size + 2 * margin - 2, width + 2 * margin, 3), _PLATE, np.uint8)
    cv2.putText(plate, text, (margin, size), _rgb(colour), font, size, 500)
    return plate


def _paste(image: Array, plate: Array, left: int, top: int) -> None:
    region = image[max(top, 0) :, left:][: plate.shape[0], : plate.shape[1]]
    region[:] = 0.15 * region + 0.85 * plate[: region.shape[0], : region.shape[1]]

"""Scores reported parts against the truth of rendered frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jigless.camera import Camera
from jigless.frame import Sighting
from jigless.geometry import box_iou, transform_points
from jigless.rendering.simulated_camera import Truth

LEAST_VISIBLE = 0.5
MATCH_IOU = 0.5


@dataclass
class Tally:
    """A report matches a truth of the same part whose box it overlaps by half, however wrong its pose.

    Truths that are less than half visible, or outside `distances`, count neither for nor against.
    """

    distances: tuple[float, float]
    wanted: int = 0
    false: int = 0
    errors: list[tuple[float, float]] = field(default_factory=list)  # radians and metres, per match

    def add(self, sightings: Sequence[Sighting], truths: Sequence[Truth], camera: Camera) -> None:
        unmatched = {truth: truth.part.box(truth.camera_from_part, camera) for truth in truths}
        self.wanted += sum(map(self._counts, truths))
        for sighting in sorted(sightings, key=lambda sighting: -sighting.score):
            ious = {
                it: float(box_iou(box, sighting.box)) for it, box in unmatched.items() if it.part.id == sighting.part_id
            }
            if max(ious.values(), default=0) < MATCH_IOU:
                self.false += 1
                continue
            del unmatched[truth := max(ious, key=ious.__getitem__)]
            if self._counts(truth):
                self.errors.append(truth.part.pose_error(sighting.camera_from_part, truth.camera_from_part))

    def summary(self) -> dict[str, float]:
        found = len(self.errors)
        degrees, millimetres = (np.array(self.errors or [(np.nan, np.nan)]) * (180 / np.pi, 1000)).T
        figures = {
            "parts": self.wanted,
            "precision": found / max(found + self.false, 1),
            "recall": found / max(self.wanted, 1),
            "mean_deg": degrees.mean(),
            "mean_mm": millimetres.mean(),
            "median_deg": np.median(degrees),
            "median_mm": np.median(millimetres),
            "within_5deg_10mm": ((degrees < 5) & (millimetres < 10)).sum() / max(self.wanted, 1),
        }
        return {name: round(float(figure), 3) for name, figure in figures.items()}

    def _counts(self, truth: Truth) -> bool:
        distance = np.linalg.norm(transform_points(truth.camera_from_part, truth.part.centre))
        return bool(truth.visible_fraction >= LEAST_VISIBLE and self.distances[0] <= distance <= self.distances[1])

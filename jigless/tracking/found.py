"""A part at a pose that the picture bears out."""

from dataclasses import dataclass

import numpy as np

from jigless.camera import Camera
from jigless.frame import Sighting
from jigless.geometry import Array, box_iou, transform_points
from jigless.parts import Placement


@dataclass(frozen=True, eq=False)
class Found(Placement):
    """`pose` is `camera_from_part`."""

    score: float
    share: float  # of its edges in sight that the picture bears out

    @property
    def centre(self) -> Array:
        return transform_points(self.pose, self.part.centre)

    def box(self, camera: Camera) -> Array:
        return self.part.box(self.pose, camera)

    def sighting(self, camera: Camera, track_id: int = 0) -> Sighting:
        return Sighting(self.part.id, self.part.name, self.score, self.pose, self.box(camera), track_id)

    def is_same_object(self, other: "Found", camera: Camera) -> bool:
        """Whether two poses explain the same piece of the picture."""
        here, there = self.centre, other.centre
        size = min(self.part.mesh.diameter, other.part.mesh.diameter)
        if np.linalg.norm(here / here[2] - there / there[2]) * min(here[2], there[2]) > size:
            return False
        iou, gap = box_iou(self.box(camera), other.box(camera)), np.linalg.norm(here - there) / size
        if self.part is other.part:
            return bool(iou > 0.55 or (iou > 0.3 and gap < 0.5))
        return bool(iou > 0.75 or (iou > 0.4 and gap < 0.2))

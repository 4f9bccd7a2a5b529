"""A part at a pose that the picture bears out."""

from dataclasses import dataclass

import numpy as np

from jigless.cad.lookalikes import Lookalikes
from jigless.camera import Camera
from jigless.frame import Sighting, State
from jigless.geometry import Array, box_iou, cross_matrix, transform_points, unit
from jigless.parts import Placement


@dataclass(frozen=True, eq=False)
class Found(Placement):
    """`pose` is `camera_from_part`."""

    score: float
    covariance: Array  # of a turn about the part's centre and a shift, in the camera's axes
    is_ambiguous: bool = False  # the picture does not rule out a look-alike, or the part turned round

    @property
    def centre(self) -> Array:
        return transform_points(self.pose, self.part.centre)

    def box(self, camera: Camera) -> Array:
        return self.part.box(self.pose, camera)

    def sighting(self, camera: Camera, track_id: int = 0, state: State = "found") -> Sighting:
        part, rotation = self.part, self.pose[:3, :3]
        to_origin = np.eye(6)
        for spin in part.symmetries.continuous[:1]:  # a turn about it is no error
            to_origin[:3, :3] -= np.outer(*[rotation @ unit(spin.axis)] * 2)
        to_origin[3:, :3] = cross_matrix(rotation @ part.centre) @ to_origin[:3, :3]
        covariance, box = to_origin @ self.covariance @ to_origin.T, self.box(camera)
        return Sighting(part.id, part.name, self.score, self.pose, box, track_id, state, covariance, self.is_ambiguous)

    def is_same_object(self, other: "Found", camera: Camera, lookalikes: Lookalikes) -> bool:
        """Whether two poses explain the same piece of the picture."""
        here, there = self.centre, other.centre
        size = min(self.part.mesh.diameter, other.part.mesh.diameter)
        if np.linalg.norm(here / here[2] - there / there[2]) * min(here[2], there[2]) > size:
            return False
        iou, gap = box_iou(self.box(camera), other.box(camera)), np.linalg.norm(here - there) / size
        if lookalikes.are_alike(self.part, other.part):
            return bool(iou > 0.55 or (iou > 0.3 and gap < 0.5))
        return bool(iou > 0.75 or (iou > 0.4 and gap < 0.2))

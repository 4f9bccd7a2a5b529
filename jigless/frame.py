"""What goes into the pipeline, and what comes out."""

from dataclasses import dataclass

from jigless.camera import Camera
from jigless.geometry import Array


@dataclass(frozen=True, eq=False)
class Frame:
    image: Array  # RGB, uint8
    camera: Camera
    time: float = 0.0  # of capture, in seconds on the camera's own clock
    world_from_camera: Array | None = None


@dataclass(frozen=True, eq=False)
class Sighting:
    part_id: int
    name: str
    score: float
    camera_from_part: Array
    box: Array  # left, top, right, bottom in the frame's pixels, round the whole part
    track_id: int = 0  # 0 when the frame stands alone

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.part_id,
            "name": self.name,
            "score": round(self.score, 4),
            "camera_from_part": self.camera_from_part.round(7).tolist(),
            "box": self.box.round(1).tolist(),
            "track": self.track_id or None,
        }

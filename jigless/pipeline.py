"""Acquisition: from a frame to verified poses. `predict`, the benchmarks and the services all run this."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from jigless.camera import Camera
from jigless.detection import Detections, Detector
from jigless.frame import Frame, Sighting
from jigless.geometry import Array, box_iou, rigid, transform_points
from jigless.networks.device import best_device
from jigless.networks.model import Model
from jigless.parts import Part
from jigless.proposals import Candidate, propose
from jigless.resampling import network_view
from jigless.timing import Timings, timed
from jigless.tracking.crop import Pyramid
from jigless.tracking.fitter import Fitter
from jigless.tracking.search import Fit, search
from jigless.workspace import Workspace

LEAST_SCORE = 0.5
SCORE_WEIGHTS = np.array([-3.0, 0.7, 0.5, 10.0, 0.1, -0.5, -0.5])


@dataclass(frozen=True, eq=False)
class Found:
    part: Part
    camera_from_part: Array
    score: float
    share: float

    def box(self, camera: Camera) -> Array:
        return self.part.box(self.camera_from_part, camera)

    def sighting(self, camera: Camera, track_id: int = 0) -> Sighting:
        return Sighting(self.part.id, self.part.name, self.score, self.camera_from_part, self.box(camera), track_id)


def same_object(first: Found, second: Found, camera: Camera) -> bool:
    """Whether two poses explain the same piece of the picture."""
    iou = box_iou(first.box(camera), second.box(camera))
    if iou < 0.4:
        return False
    centres = [transform_points(found.camera_from_part, found.part.centre) for found in (first, second)]
    gap = np.linalg.norm(centres[0] - centres[1]) / min(first.part.mesh.diameter, second.part.mesh.diameter)
    return bool(iou > 0.75 or gap < (0.5 if first.part is second.part else 0.2))


def score_cues(candidate: Candidate, fit: Fit) -> Array:
    odds = logit(np.clip([candidate.detector_score, np.exp(fit.cues[6])], 1e-3, 1 - 1e-2))
    return np.array([1, *odds, fit.share, fit.cues[5], *fit.cues[7:9]])


class Pipeline:
    def __init__(self, workspace: Workspace, detect: Callable[[Array], Detections] | None = None) -> None:
        """`detect` replaces the detector in this process by one elsewhere."""
        model = Model.load(workspace.model_folder).for_inference(best_device())
        self._parts, self._poet, self._focal = model.config.classes(workspace.parts), model.poet, model.config.focal
        self._detect = detect or Detector(model)
        distance = float(np.sqrt(np.prod(workspace.listing.working_distance_m)))
        self.fitters = {part: Fitter(part, distance) for part in self._parts}

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that the first frame does not wait for them."""
        camera, width = Camera.centred(64, 64, self._focal), self._poet.config.feature_width
        levels, fitter = len(self._poet.strides), self.fitters[self._parts[0]]
        box, one = np.array([[0, 0, 63, 63]], np.float32), np.ones(1)
        propose(self._poet, self._parts, Detections(box, one, one, np.zeros((levels, width)), [1, 1] * levels), camera)
        poses = rigid(None, (0, 0, 10 * fitter.radius))[None]
        crop = Pyramid(Frame(np.zeros((64, 64, 3), np.uint8), camera)).crop(poses[0, :3, 3], fitter.radius)
        fitter.approach(crop, poses)
        fitter.support(crop, poses)

    def candidates(self, frame: Frame, timings: Timings) -> list[Candidate]:
        with timed(timings, "detect"):
            image, view = network_view(frame.image, frame.camera, self._focal)
            detections = self._detect(image)
        with timed(timings, "poet"):
            return propose(self._poet, self._parts, detections, view)

    def acquire(self, frame: Frame, timings: Timings) -> list[Found]:
        """The parts in a frame, the surest first."""
        candidates, pyramid, found = self.candidates(frame, timings), Pyramid(frame), []
        with timed(timings, "align"):
            for candidate in candidates:
                fit = search(pyramid, candidate, self.fitters)[0]
                score = float(expit(score_cues(candidate, fit) @ SCORE_WEIGHTS))
                found.append(Found(fit.part, fit.camera_from_part, score, fit.share))
            kept: list[Found] = []
            for one in sorted(found, key=lambda one: -one.score):
                if one.score >= LEAST_SCORE and not any(same_object(one, other, frame.camera) for other in kept):
                    kept.append(one)
            return kept

    def find(self, frame: Frame, timings: Timings) -> list[Sighting]:
        """For a frame that stands alone."""
        return [found.sighting(frame.camera) for found in self.acquire(frame, timings)]

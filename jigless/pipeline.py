"""Acquisition: from a frame to verified poses. `predict`, the benchmarks and the services all run this."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from jigless.camera import Camera
from jigless.detection import Detections, Detector
from jigless.frame import Frame, Sighting
from jigless.geometry import Array, rigid
from jigless.networks.device import best_device
from jigless.networks.model import Model
from jigless.proposals import Candidate, propose
from jigless.resampling import network_view
from jigless.timing import Timings, timed
from jigless.tracking.crop import Pyramid
from jigless.tracking.fitter import Fitter
from jigless.tracking.found import Found
from jigless.tracking.search import Fit, search
from jigless.workspace import Workspace

LEAST_SCORE = 0.5
SCORE_WEIGHTS = np.array([-3.0, 0.7, 0.5, 10.0, 0.1, -0.5, -0.5])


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
        candidates, pyramid, kept = self.candidates(frame, timings), Pyramid(frame), list[Found]()
        with timed(timings, "align"):
            for candidate in sorted(candidates, key=lambda it: -it.detector_score * it.proposals[0].probability):
                fit = search(pyramid, candidate, self.fitters, kept)[0]
                score = float(expit(score_cues(candidate, fit) @ SCORE_WEIGHTS))
                found = Found(fit.part, fit.camera_from_part, score, fit.share)
                if score >= LEAST_SCORE and not any(found.is_same_object(other, frame.camera) for other in kept):
                    kept.append(found)
            return sorted(kept, key=lambda found: -found.score)

    def find(self, frame: Frame, timings: Timings) -> list[Sighting]:
        """For a frame that stands alone."""
        return [found.sighting(frame.camera) for found in self.acquire(frame, timings)]

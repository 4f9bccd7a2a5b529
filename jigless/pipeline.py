"""Acquisition: from a frame to verified poses. `predict`, `evaluate` and the services all run this."""

from collections.abc import Callable, Sequence

import numpy as np

from jigless.camera import Camera
from jigless.detection import Detections, Detector
from jigless.frame import Frame, Sighting
from jigless.geometry import Array, box_iou, rigid
from jigless.networks.device import best_device
from jigless.networks.model import Model
from jigless.parts import Placement
from jigless.proposals import Candidate, propose
from jigless.resampling import network_view
from jigless.timing import Timings, timed
from jigless.tracking.crop import Pyramid
from jigless.tracking.expectation import expected_parts
from jigless.tracking.fitter import Fitter, exact_share
from jigless.tracking.found import Found
from jigless.tracking.search import Search
from jigless.tracking.verification import LEAST_SCORE, score, score_cues
from jigless.workspace import Workspace

_SURE_SCORE = 0.9


class Pipeline:
    def __init__(self, workspace: Workspace, detect: Callable[[Array], Detections] | None = None) -> None:
        """`detect` replaces the detector in this process by one elsewhere."""
        model = Model.load(workspace.model_folder).for_inference(best_device())
        self._parts, self._poet, self._focal = model.config.classes(workspace.parts), model.poet, model.config.focal
        self._detect, self._assembly = detect or Detector(model), workspace.assembly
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
        fitter.unexplained(crop, poses[0])
        fitter.claim(crop, poses[0])

    def acquire(self, frame: Frame, timings: Timings, tracked: Sequence[Placement] = ()) -> list[Found]:
        """The parts in a frame, the surest first. It also looks where `tracked` are, even without a box there."""
        with timed(timings, "detect"):
            image, view = network_view(frame.image, frame.camera, self._focal)
            detections = self._detect(image)
        pyramid, kept = Pyramid(frame), list[Found]()

        def examine(hints: Sequence[Placement], with_boxes: bool) -> None:
            with timed(timings, "poet"):
                candidates = propose(self._poet, self._parts, detections, view, hints, with_boxes)
            with timed(timings, "align"):
                for candidate in candidates:
                    self._verify(candidate, pyramid, view, kept)

        examine(tracked, with_boxes=True)
        examine(expected_parts(self._assembly, [it for it in kept if it.score > _SURE_SCORE]), with_boxes=False)
        return sorted(kept, key=lambda found: -found.score)

    def find(self, frame: Frame, timings: Timings) -> list[Sighting]:
        """For a frame that stands alone."""
        return [found.sighting(frame.camera) for found in self.acquire(frame, timings)]

    def _verify(self, candidate: Candidate, pyramid: Pyramid, view: Camera, kept: list[Found]) -> None:
        """Adds the candidate to `kept` if it verifies, in place of any weaker reading of the same thing."""
        ious = [float(box_iou(found.box(view), candidate.box)) for found in kept]
        for found, iou in zip(kept, ious, strict=True):
            if found.score > _SURE_SCORE and iou > (0.6 if found.part is candidate.proposals[0].part else 0.8):
                return
        search = Search(pyramid, candidate, self.fitters, [it for it, iou in zip(kept, ious, strict=True) if iou < 0.7])
        fit = search.fits[0]
        cues = score_cues(candidate, search, view)
        found = Found(fit.part, fit.pose, score(cues), float(exact_share(fit.lengths)))
        rivals = [other for other in kept if found.is_same_object(other, view)]
        if found.score >= LEAST_SCORE and all(found.score > rival.score for rival in rivals):
            kept[:] = [*(other for other in kept if other not in rivals), found]

"""Acquisition: from a frame to verified poses. `predict`, `evaluate` and the services all run this."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jigless.cad.lookalikes import Lookalikes
from jigless.camera import Camera
from jigless.detection import Detections, Detector
from jigless.frame import Frame, Sighting
from jigless.geometry import Array, box_iou, rigid
from jigless.networks.device import best_device
from jigless.networks.model import Model
from jigless.parts import Placement
from jigless.patches import PatchReader
from jigless.proposals import Candidate, Proposer
from jigless.resampling import network_view
from jigless.timing import Timings, timed
from jigless.tracking.cover import Cover
from jigless.tracking.crop import crop_of
from jigless.tracking.doubles import Doubles
from jigless.tracking.expectation import expected_parts
from jigless.tracking.fitter import Fitter
from jigless.tracking.follower import Follower
from jigless.tracking.found import Found
from jigless.tracking.gauge import gauges_of
from jigless.tracking.identity import identified
from jigless.tracking.pyramid import Pyramid
from jigless.tracking.rivals import Tracing
from jigless.tracking.search import Search
from jigless.tracking.verification import LEAST_SCORE, LEAST_SCORE_ALONE, score, score_cues
from jigless.workspace import Workspace

_SURE_SCORE = 0.9
# The box round a fit is better than the detector's where the part is cut or hidden, so the networks read it again.
_WORTH_A_SECOND_LOOK, _MOST_SECOND_LOOKS = 0.02, 4


class Pipeline:
    def __init__(self, workspace: Workspace, detect: Callable[[Array], Detections] | None = None) -> None:
        """`detect` replaces the detector in this process by one elsewhere."""
        model = Model.load(workspace.model_folder).for_inference(best_device())
        parts, self._poet, self._focal = model.config.classes(workspace.parts), model.poet, model.config.focal
        self._detect, self._assembly = detect or Detector(model), workspace.assembly
        self.gauges, self.lookalikes = gauges_of(workspace), Lookalikes(parts)
        self.doubles = Doubles(self.lookalikes, self._assembly)
        self.fitters = {part: Fitter(gauge) for part, gauge in self.gauges.items()}
        self._reader = PatchReader(model.crop, parts, self.lookalikes)

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that the first frame does not wait for them."""
        camera, (part, fitter) = Camera.centred(64, 64, self._focal), next(iter(self.fitters.items()))
        pyramid = Pyramid(Frame(np.zeros((64, 64, 3), np.uint8), camera, depth=np.zeros((64, 64), np.float32)))
        levels, box = len(self._poet.strides), np.array([[0, 0, 63, 63]], np.float32)
        features = np.zeros((levels, self._poet.config.feature_width))
        detections = Detections(box, np.ones(1), features, [1, 1] * levels)
        Proposer(self._poet, self._reader, pyramid, camera, detections).candidates([], with_boxes=True)
        self._reader(pyramid, camera, box)
        poses = rigid(None, (0, 0, 50 * fitter.radius))[None]
        crop = crop_of(pyramid, poses[0, :3, 3], fitter.radius)
        fitter.approach(crop, poses)
        fitter.support(crop, poses)
        fitter.unexplained(crop, poses[0])
        fitter.claim(crop, poses[0])
        follower, found = Follower(self.gauges), Found(part, fitter.out_of(crop, poses[0]), 1.0, np.eye(6))
        for track in filter(None, (follower.start(found, pyramid, pyramid, np.eye(4)) for _ in range(2))):
            follower.adopt(track)
            (tracing := Tracing.of(track.gauge, pyramid, track.pose, track.shown)).lead_over(tracing)
        follower.look_for_cover()
        follower.step(pyramid)

    def acquire(self, frame: Frame, timings: Timings, tracked: Sequence[Placement] = ()) -> list[Found]:
        """The parts in a frame, the surest first. It also looks where `tracked` are, even without a box there."""
        with timed(timings, "detect"):
            image, view = network_view(frame.image, frame.camera, self._focal)
            detections = self._detect(image)
        pyramid, kept = Pyramid(frame), dict[Found, tuple[Candidate, Search]]()
        with timed(timings, "poet"):
            proposer = Proposer(self._poet, self._reader, pyramid, view, detections)

        def examine(hints: Sequence[Placement], with_boxes: bool) -> list[Found]:
            with timed(timings, "poet"):
                candidates = proposer.candidates(hints, with_boxes)
            with timed(timings, "align"):
                fits = [self._verify(candidate, pyramid, view, kept) for candidate in candidates]
            return [it for it in fits if it and _WORTH_A_SECOND_LOOK < it.score < _SURE_SCORE]

        doubtful = examine(tracked, with_boxes=True)
        expected = expected_parts(self._assembly, [it for it in kept if it.score > _SURE_SCORE])
        examine([*expected, *sorted(doubtful, key=lambda it: -it.score)[:_MOST_SECOND_LOOKS]], with_boxes=False)
        if not (tracked or any(found.score >= LEAST_SCORE_ALONE for found in kept)):
            return []
        with timed(timings, "align"):
            cover = Cover(list(kept))
            measured = [
                identified(found, *kept[found], pyramid, partial(cover.shown, index), self.gauges, self.lookalikes)
                for index, found in enumerate(kept)
            ]
        return sorted(filter(None, measured), key=lambda found: -found.score)

    def find(self, frame: Frame, timings: Timings) -> list[Sighting]:
        """For a frame that stands alone."""
        return [found.sighting(frame.camera) for found in self.acquire(frame, timings)]

    def _verify(
        self, candidate: Candidate, pyramid: Pyramid, view: Camera, kept: dict[Found, tuple[Candidate, Search]]
    ) -> Found | None:
        """Adds the candidate to `kept` if it verifies, in place of any weaker reading of the same thing."""
        ious = {found: float(box_iou(found.box(view), candidate.box)) for found in kept}
        ious |= {
            it: 0 for it in kept if ious[it] > 0.6 and candidate.hint and self.doubles.are_stacked(it, candidate.hint)
        }
        for found, iou in ious.items():
            alike = self.lookalikes.are_alike(found.part, candidate.proposals[0].part)
            if found.score > _SURE_SCORE and iou > (0.6 if alike else 0.8):
                return None
        search = Search(pyramid, candidate, self.fitters, [found for found, iou in ious.items() if iou < 0.7])
        found = Found(search.fits[0].part, search.fits[0].pose, score(score_cues(candidate, search, view)), np.eye(6))
        rivals = [other for other in kept if self.doubles.are_same(found, other, view)]
        if found.score >= LEAST_SCORE and all(found.score > rival.score for rival in rivals):
            for rival in rivals:
                del kept[rival]
            kept[found] = (candidate, search)
        return found

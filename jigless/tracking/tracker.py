"""Follows known parts on every frame, and takes up what acquisition finds whenever that is ready."""

import itertools
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jigless.frame import Frame, Sighting
from jigless.geometry import Array, invert, transform_points
from jigless.pipeline import Pipeline
from jigless.timing import Timings, timed
from jigless.tracking.crop import Pyramid
from jigless.tracking.fitter import exact_share
from jigless.tracking.found import Found
from jigless.tracking.search import edge_evidence, shaken

ACQUISITION_PERIOD = 0.3
_IDLE_SECONDS = 1.0  # a client that pauses for this long has time to wait for a search
_UNCONFIRMED_SEARCHES = 3
_PART_PIXELS = 112
_SLIPPING, _LOST = 0.85, 0.6  # of the support that a track had when it was last confirmed
_SAME_POSE = np.radians(8)


@dataclass(eq=False)
class _Track:
    id: int
    found: Found  # in the latest frame
    confirmed: Found  # its score and support when acquisition last agreed
    evidence: float
    motion: Array  # over the last frame, in the camera's frame, apart from the head's own
    unconfirmed: int = 0


@dataclass(frozen=True, eq=False)
class _Acquisition:
    frame: Frame
    tracks_then: dict[_Track, Found]
    result: Future[list[Found]]
    timings: Timings


class Tracker:
    """One camera's parts. Without an executor it acquires in step, so that results can be repeated."""

    def __init__(self, pipeline: Pipeline, background: Executor | None = None) -> None:
        self._pipeline, self._background = pipeline, background
        self._ids = itertools.count(1)
        self._tracks: list[_Track] = []
        self._previous: Frame | None = None
        self._pending: _Acquisition | None = None
        self._acquired_at = self._answered_at = -np.inf
        self._failure: BaseException | None = None

    def step(self, frame: Frame, timings: Timings) -> list[Sighting]:
        previous, self._previous, pyramid = self._previous, frame, Pyramid(frame)
        if idle := time.monotonic() - self._answered_at > _IDLE_SECONDS and self._background is not None:
            self._pending, self._acquired_at = None, -np.inf
        with timed(timings, "track"):
            head = _head_motion(previous or frame, frame)
            # Nearest first, so that each part is hidden by where the others are now.
            for track in sorted(self._tracks, key=lambda track: track.found.centre @ track.found.centre):
                if not self._advance(track, pyramid, head):
                    self._tracks.remove(track)
        if self._pending is None and not (self._tracks and 0 <= frame.time - self._acquired_at < ACQUISITION_PERIOD):
            self._pending, self._acquired_at = self._acquire(frame, wait=idle), frame.time
        if self._pending and self._pending.result.done():
            done, self._pending = self._pending, None
            self._failure = done.result.exception()
            timings |= done.timings
            with timed(timings, "track"):
                self._take_up(done, pyramid)
        self._answered_at = time.monotonic()
        # Tracks outlast a failed search until they run out of confirmations; then "no parts" would be a lie.
        if self._failure and not self._tracks:
            raise self._failure.with_traceback(None)
        return [track.found.sighting(frame.camera, track.id) for track in self._tracks]

    def _acquire(self, frame: Frame, wait: bool) -> _Acquisition:
        timings: Timings = {}
        then = {track: track.found for track in self._tracks}
        acquire = partial(self._pipeline.acquire, frame, timings, list(then.values()))
        if self._background and not wait:
            result = self._background.submit(acquire)
        else:
            result = Future()
            result.set_result(acquire())
        return _Acquisition(frame, then, result, timings)

    def _advance(self, track: _Track, pyramid: Pyramid, head: Array) -> bool:
        still = head @ track.found.pose
        followed = self._follow(pyramid, track.confirmed, np.stack([track.motion @ still, still]), track)
        if followed:
            track.found, track.evidence = followed
            track.motion = track.found.pose @ invert(still)
        return followed is not None

    def _follow(self, pyramid: Pyramid, known: Found, starts: Array, own: _Track | None) -> tuple[Found, float] | None:
        """The part's pose near `starts` and the evidence for it, or None if the picture does not bear it out."""
        fitter = self._pipeline.fitters[known.part]
        centre = transform_points(starts[0], known.part.centre)
        if not np.isfinite(pyramid.frame.camera.project(centre)).all():
            return None
        others = [track.found for track in self._tracks if track is not own]
        crop = pyramid.crop(centre, fitter.radius, others, _PART_PIXELS)
        begun = fitter.into(crop, starts)
        poses = np.concatenate([begun[:1], begun])
        fitter.settle(crop, poses[:1])
        fitter.approach(crop, poses[1:])
        lengths = fitter.support(crop, poses)
        if exact_share(lengths).max() < _SLIPPING * known.share:
            wider = shaken(begun, 2.5 * fitter.radius, 0, 6)
            fitter.approach(crop, wider)
            poses, lengths = np.concatenate([poses, wider]), np.concatenate([lengths, fitter.support(crop, wider)])
        scale = crop.span(centre, fitter.radius)
        best = poses[[edge_evidence(lengths / scale).argmax()]]
        fitter.polish(crop, best)
        length = fitter.support(crop, best)[0]
        kept = exact_share(length) / known.share
        if kept < _LOST or length[4] > 3 * (length[0] + length[2]):
            return None
        pose = known.part.nearest_equivalent(fitter.out_of(crop, best[0]), starts[-1])
        found = Found(known.part, pose, known.score * min(float(kept), 1.0), float(exact_share(length)))
        return found, float(edge_evidence(length / scale))

    def _take_up(self, acquisition: _Acquisition, pyramid: Pyramid) -> None:
        camera = pyramid.frame.camera
        for track in self._tracks:
            track.unconfirmed += 1
        then = {track: found for track, found in acquisition.tracks_then.items() if track in self._tracks}
        for found in [] if self._failure else acquisition.result.result():
            rival = next((track for track in then if found.is_same_object(then[track], acquisition.frame.camera)), None)
            if rival and _agree(found, then[rival]):
                rival.confirmed, rival.unconfirmed = replace(found, share=then[rival].share), 0
                continue
            # The search was of an older frame. Since then the part moved with the head, or as a tracked part did.
            motions = [_head_motion(acquisition.frame, pyramid.frame)]
            if guide := rival or next(iter(then), None):
                motions.insert(0, guide.found.pose @ invert(then[guide].pose))
            if not (followed := self._follow(pyramid, found, np.array(motions) @ found.pose, rival)):
                continue
            now, evidence = followed
            if rival is None:
                self._tracks.append(_Track(next(self._ids), now, replace(found, share=now.share), evidence, np.eye(4)))
                continue
            rival.unconfirmed = 0
            if evidence > rival.evidence:
                rival.id = rival.id if now.part is rival.found.part else next(self._ids)
                rival.found, rival.confirmed, rival.evidence = now, replace(found, share=now.share), evidence
        kept: list[_Track] = []
        for track in sorted(self._tracks, key=lambda track: (track.unconfirmed, track.id)):
            doubled = any(track.found.is_same_object(other.found, camera) for other in kept)
            if track.unconfirmed < _UNCONFIRMED_SEARCHES and not doubled:
                kept.append(track)
        self._tracks = sorted(kept, key=lambda track: track.id)


def _agree(first: Found, second: Found) -> bool:
    if first.part is not second.part:
        return False
    angle, distance = first.part.pose_error(first.pose, second.pose)
    return angle < _SAME_POSE and distance < 0.1 * first.part.mesh.diameter


def _head_motion(before: Frame, after: Frame) -> Array:
    """`after_from_before`, as far as the frames tell."""
    if before.world_from_camera is None or after.world_from_camera is None:
        return np.eye(4)
    return invert(after.world_from_camera) @ before.world_from_camera

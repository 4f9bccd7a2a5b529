"""PoET's reading of each box: which part it may be, where, and how likely each rotation is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from jigless.camera import Camera
from jigless.detection import Detections
from jigless.geometry import Array, box_iou
from jigless.networks.poet import Poet
from jigless.networks.rotations import closeness, from_six, rotation_grid
from jigless.networks.targets import Sightlines
from jigless.parts import Part, Placement

_LEAST_JOINT = 0.02  # the detector's score times PoET's belief that the box holds any part
_LEAST_SHARE = 0.1  # of that belief, for a part to be tried
_UNBOXED_SCORE = 0.04  # stands for the detector's score where it gave no box
_REGRESSION_SIGMA = np.radians(25)
_START_SPACING_TRACE = 1 + 2 * np.cos(np.radians(17))
_MEAN_WINDOW_TRACE = 1 + 2 * np.cos(np.radians(22))


@dataclass(frozen=True, eq=False)
class Proposal:
    part: Part
    probability: float  # that the box holds this part
    centre: Array  # in the camera's frame
    camera_from_sight: Array
    log_likelihoods: Array  # of the grid's rotations, in the sight frame

    def rotations(self, most: int) -> Array:
        """The likeliest distinct rotations in the camera's frame, each the local mean round a grid point."""
        order = np.argsort(-self.log_likelihoods)[:512]
        grid, weights = rotation_grid()[order].reshape(-1, 9), np.exp(self.log_likelihoods[order])
        symmetries, free = _symmetric_turns(self.part), weights > 1e-3 * weights[0]
        means: list[Array] = []
        while len(means) < most and free.any():
            traces = (grid[free.argmax()].reshape(3, 3) @ symmetries).reshape(-1, 9) @ grid.T
            means.append((weights * (traces[0] > _MEAN_WINDOW_TRACE)) @ grid if not means else grid[free.argmax()])
            free &= traces.max(0) < _START_SPACING_TRACE
        left, _, right = np.linalg.svd(np.reshape(means, (-1, 3, 3)))
        return self.camera_from_sight @ left @ right

    def log_likelihood(self, rotations: Array) -> Array:
        """Of rotations [n, 3, 3] in the camera's frame, relative to the likeliest."""
        traces = (self.camera_from_sight.T @ rotations).reshape(-1, 9) @ rotation_grid().reshape(-1, 9).T
        nearness = np.exp(20 * (traces - 3))
        return nearness @ self.log_likelihoods / nearness.sum(1) - self.log_likelihoods.max()


@dataclass(frozen=True, eq=False)
class Candidate:
    box: Array  # in the view's pixels
    detector_score: float
    proposals: list[Proposal]  # the likeliest part first
    hint: Placement | None  # the pose that the box was drawn round, if it is not the detector's

    @property
    def promise(self) -> float:
        return self.detector_score * self.proposals[0].probability


@lru_cache(maxsize=256)
def _symmetric_turns(part: Part) -> Array:
    return part.symmetries.transforms(24)[:, :3, :3]


@torch.inference_mode()
def propose(
    poet: Poet,
    parts: Sequence[Part],
    detections: Detections,
    view: Camera,
    hints: Sequence[Placement] = (),
    with_boxes: bool = True,
) -> list[Candidate]:
    """For the boxes round `hints` and, if asked, the detector's own; the most promising first."""
    if not len(detections.boxes):
        return []
    queries = _queries(detections, view, hints, with_boxes)
    if not queries:
        return []
    corners, detector_scores = np.array([query[0] for query in queries]), np.array([query[1] for query in queries])
    device, relative = poet.basis.device, poet.config.box_relative
    features, boxes = (torch.tensor(array, device=device)[None].float() for array in (detections.features, corners))
    rotation, position, class_logits = (output[0] for output in poet(features, detections.shapes, boxes)[-1])
    probabilities = class_logits.softmax(1)[:, :-1].cpu().numpy()
    beliefs = probabilities.sum(1, keepdims=True)
    hinted = np.array([[hint is not None] for *_, hint in queries])
    worth_trying = (probabilities > _LEAST_SHARE * beliefs) & (
        hinted | (beliefs * detector_scores[:, None] > _LEAST_JOINT)
    )
    box_index, class_index = np.nonzero(worth_trying & (beliefs > 0.02))
    chosen = rotation[box_index, class_index]
    if relative:
        scores = chosen @ poet.basis
    else:
        scores = closeness(from_six(chosen), chosen.new_tensor(rotation_grid()), _REGRESSION_SIGMA).log()
    places, likelihoods = position[box_index, class_index].cpu().numpy(), scores.log_softmax(1).cpu().numpy()
    sightlines, proposals = Sightlines(view, corners), [list[Proposal]() for _ in queries]
    for box, index, place, own in zip(box_index.tolist(), class_index.tolist(), places, likelihoods, strict=True):
        part = parts[index]
        centre = sightlines.centre(box, place, part.mesh.diameter) if relative else place.astype(float)
        if centre[2] > 0.02:
            sight = sightlines.camera_from_sight[box] if relative else np.eye(3)
            proposals[box].append(Proposal(part, float(probabilities[box, index]), centre, sight, own))
    candidates = [
        Candidate(box, score, sorted(own, key=lambda proposal: -proposal.probability)[:3], hint)
        for (box, score, hint), own in zip(queries, proposals, strict=True)
        if own
    ]
    return sorted(candidates, key=lambda candidate: (candidate.hint is None, -candidate.promise))


def _queries(
    detections: Detections, view: Camera, hints: Sequence[Placement], with_boxes: bool
) -> list[tuple[Array, float, Placement | None]]:
    queries: list[tuple[Array, float, Placement | None]] = []
    for hint in hints:
        box = hint.part.box(hint.pose, view)
        if box_iou(box, box.clip(0, (view.width, view.height) * 2)) > 0.3:
            nearby = detections.scores[box_iou(detections.boxes, box) > 0.5]
            queries.append((box, float(nearby.max(initial=_UNBOXED_SCORE)), hint))
    boxed = zip(detections.boxes, detections.scores.tolist(), strict=True) if with_boxes else ()
    return queries + [(box, score, None) for box, score in boxed]

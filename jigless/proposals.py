"""The networks' reading of each box: which part it may be, where, and how likely each rotation is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from jigless.camera import Camera
from jigless.detection import Detections
from jigless.geometry import Array, box_iou
from jigless.networks.poet import Poet
from jigless.networks.rotations import closeness, from_six, rotation_grid
from jigless.networks.targets import Sightlines
from jigless.parts import Part, Placement
from jigless.patches import Patches, PatchReader
from jigless.tracking.pyramid import Pyramid

_LEAST_JOINT = 0.02  # the detector's score times PoET's belief that the box holds any part
_LEAST_SHARE = 0.1  # of that belief, for a part to be tried
_SAME_BOX_IOU = 0.85  # as a hint's
_MOST_BOXES = 100
_UNBOXED_SCORE = 0.04  # stands for the detector's score where it gave no box
_REGRESSION_SIGMA = np.radians(25)
_START_SPACING_TRACE = 1 + 2 * np.cos(np.radians(17))
_MEAN_WINDOW_TRACE = 1 + 2 * np.cos(np.radians(22))


@dataclass(frozen=True, eq=False)
class Proposal:
    part: Part
    probability: float  # that the box holds this part or one like it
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
        traces = (self.camera_from_sight.T @ rotations).reshape(-1, 9).astype(np.float32) @ _flat_grid()
        nearness = np.exp(20 * (traces - 3).clip(-3))
        return nearness @ self.log_likelihoods / nearness.sum(1) - self.log_likelihoods.max()


@dataclass(frozen=True, eq=False)
class Candidate:
    box: Array  # in the view's pixels
    detector_score: float
    proposals: list[Proposal]  # the likeliest part first
    hint: Placement | None  # the pose that the box was drawn round, if it is not the detector's
    patches: Patches
    part_odds: dict[Part, float]  # both networks' log odds

    @property
    def promise(self) -> float:
        return self.detector_score * self.proposals[0].probability


@lru_cache(maxsize=1)
def _flat_grid() -> Array:
    return np.ascontiguousarray(rotation_grid().reshape(-1, 9).T, np.float32)


@lru_cache(maxsize=256)
def _symmetric_turns(part: Part) -> Array:
    return part.symmetries.transforms(24)[:, :3, :3]


class Proposer:
    """For one frame."""

    @torch.inference_mode()
    def __init__(self, poet: Poet, reader: PatchReader, pyramid: Pyramid, view: Camera, detections: Detections) -> None:
        self._poet, self._reader, self._pyramid, self._view, self._detections = poet, reader, pyramid, view, detections
        features = torch.tensor(detections.features, device=poet.basis.device)[None].float()
        self._memory = poet.encode(features, detections.shapes) if len(detections.boxes) else None

    @torch.inference_mode()
    def candidates(self, hints: Sequence[Placement], with_boxes: bool) -> list[Candidate]:
        """For the boxes round `hints` and, if asked, the detector's own; the most promising first."""
        if self._memory is None or not (queries := _queries(self._detections, self._view, hints, with_boxes)):
            return []
        corners = np.array([query[0] for query in queries])
        estimate = self._poet.decode(self._memory, self._detections.shapes, self._memory.new_tensor(corners)[None])[-1]
        rotation, position, class_logits = (output[0] for output in estimate)
        rough, rows = class_logits.softmax(1)[:, :-1].cpu().numpy(), list[int]()
        for row, (box, score, hint) in enumerate(queries):
            repeats = rows and box_iou(corners[rows], box).max() > _SAME_BOX_IOU
            if (hint or (score * rough[row].sum() > _LEAST_JOINT and not repeats)) and len(rows) < _MOST_BOXES:
                rows.append(row)
        candidates, sightlines = [], Sightlines(self._view, corners)
        for row, patches in zip(
            rows, self._reader(self._pyramid, self._view, corners[rows]) if rows else [], strict=True
        ):
            box, score, hint = queries[row]
            beliefs = (rough[row] + patches.probabilities[:-1]) / 2
            proposals = [
                self._proposal(index, belief, rotation[row, index], position[row, index], sightlines, row)
                for index, belief in self._worth_trying(beliefs, hint)
            ]
            proposals = [it for it in proposals if it.centre[2] > 0.02]
            if proposals and (hint or score * beliefs.sum() > _LEAST_JOINT):
                odds = np.log(rough[row] + 1e-3) + np.log(patches.probabilities[:-1] + 1e-3)
                part_odds = dict(zip(self._reader.parts, odds.tolist(), strict=True))
                candidates.append(Candidate(box, score, proposals, hint, patches, part_odds))
        return sorted(candidates, key=lambda candidate: (candidate.hint is None, -candidate.promise))

    def _worth_trying(self, beliefs: Array, hint: Placement | None) -> list[tuple[int, float]]:
        """One part of each likely group of look-alikes, with the belief in the whole group."""
        alike, chosen = self._reader.alike, list[int]()
        together, hinted = alike @ beliefs, [bool(hint and hint.part is part) for part in self._reader.parts]
        for index in np.argsort(-beliefs - hinted).tolist():
            if together[index] > max(_LEAST_SHARE * beliefs.sum(), 0.01) and not alike[index, chosen].any():
                chosen.append(index)
        return sorted(((index, float(together[index])) for index in chosen), key=lambda it: -it[1])[:3]

    def _proposal(
        self, index: int, belief: float, rotation: Tensor, position: Tensor, sightlines: Sightlines, row: int
    ) -> Proposal:
        part, place = self._reader.parts[index], position.cpu().numpy().astype(float)
        if self._poet.config.box_relative:
            scores, sight = rotation @ self._poet.basis, sightlines.camera_from_sight[row]
            place = sightlines.centre(row, place, part.mesh.diameter)
        else:
            scores = closeness(from_six(rotation), rotation.new_tensor(rotation_grid()), _REGRESSION_SIGMA).log()
            sight = np.eye(3)
        return Proposal(part, belief, place, sight, scores.log_softmax(0).cpu().numpy())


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

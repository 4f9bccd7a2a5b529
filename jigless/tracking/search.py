"""From PoET's rough hypotheses for a box to the pose that the picture bears out best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from jigless.geometry import Array, transform_points
from jigless.parts import Part, Placement
from jigless.proposals import Candidate, Proposal
from jigless.tracking.crop import Pyramid
from jigless.tracking.fitter import Fitter, exact_share

_ROTATIONS = 16
_SURVIVORS = 3
_SETTLED_SHARE, _SETTLED_LIKELIHOOD = 0.62, -1.0
_rng = np.random.default_rng(0)
# Edges have many local optima, so each good pose is shaken and aligned again. Units: radians, and the part's radius.
_SHAKE_TURNS = Rotation.from_rotvec(_rng.normal(0, 0.13, (24, 3))).as_matrix().reshape(2, 12, 3, 3)
_SHAKE_SHIFTS = _rng.normal(0, (0.05, 0.05, 0.04), (2, 12, 3))

# How much each of a fit's cues says for it against other fits of its box, in log odds; see `_cues`.
CUE_WEIGHTS = np.array([0.0, 2.0, -1.6, 1.5, 0.0, 4.5, -4.5, 0.85, 0.4, -0.2, 0.0])


@dataclass(frozen=True, eq=False)
class Fit(Placement):
    """`pose` is `camera_from_part`."""

    cues: Array

    @property
    def lengths(self) -> Array:
        return self.cues[:7]

    @property
    def rotation_likelihood(self) -> float:
        return float(self.cues[7])

    @property
    def part_likelihood(self) -> float:
        return float(self.cues[8])

    @property
    def merit(self) -> float:
        return float(self.cues @ CUE_WEIGHTS)


def edge_evidence(lengths: Array) -> Array:
    """What the picture alone says for a pose, from its lengths of edge in box sizes."""
    return lengths @ CUE_WEIGHTS[:7]


class Search:
    """The close-up of one box, and the fits that were tried on it to the end, the best first."""

    def __init__(
        self, pyramid: Pyramid, candidate: Candidate, fitters: Mapping[Part, Fitter], others: Sequence[Placement]
    ) -> None:
        likeliest, radius = candidate.proposals[0], fitters[candidate.proposals[0].part].radius
        self._fitters, self._crop = fitters, pyramid.crop(likeliest.centre, 1.1 * radius, others)
        for other in others:
            fitters[other.part].claim(self._crop, fitters[other.part].into(self._crop, other.pose))
        self._scale = self._crop.span(likeliest.centre, radius)
        fits = [fit for proposal in candidate.proposals for fit in self._fit_part(proposal, candidate.hint)]
        self.fits = sorted(fits, key=lambda fit: -fit.merit)

    def unexplained(self, fit: Fit) -> float:
        """The length of edge on the part's faces, in box sizes."""
        fitter = self._fitters[fit.part]
        return fitter.unexplained(self._crop, fitter.into(self._crop, fit.pose)) / self._scale

    def _fit_part(self, proposal: Proposal, hint: Placement | None) -> list[Fit]:
        crop, fitter, rotations = self._crop, self._fitters[proposal.part], proposal.rotations(_ROTATIONS)
        starts = np.tile(np.eye(4), (len(rotations), 1, 1))
        starts[:, :3, :3], starts[:, :3, 3] = rotations, proposal.centre
        starts = crop.crop_from_camera @ starts
        poses = np.concatenate([starts, shaken(starts[:1], fitter.radius, 0, 5)])
        fitter.approach(crop, poses)
        if hint and hint.part is proposal.part:
            fitter.settle(crop, hinted := fitter.into(crop, hint.pose)[None])
            poses = np.concatenate([hinted, poses])
        poses, cues = self._best(proposal, poses)
        if exact_share(cues[0]) < _SETTLED_SHARE or cues[0, 7] < _SETTLED_LIKELIHOOD:
            fitter.approach(
                crop,
                tried := np.concatenate(
                    [shaken(starts[:1], fitter.radius, 1, 8), shaken(starts[1:], fitter.radius, 1, 1)]
                ),
            )
            poses = np.concatenate([poses, tried])
            for pattern, (survivors, times) in enumerate(((_SURVIVORS, 6), (1, 12))):
                kept = self._best(proposal, poses)[0]
                tried = shaken(kept[:survivors], fitter.radius, pattern, times)
                fitter.approach(crop, tried[::2])
                fitter.settle(crop, tried[1::2])
                poses = np.concatenate([kept, tried])
            poses = self._best(proposal, poses)[0]
        fitter.polish(crop, poses := poses[:4])
        cues = self._cues(proposal, poses, fitter.support(crop, poses))
        return [Fit(fitter.part, fitter.out_of(crop, pose), row) for pose, row in zip(poses, cues, strict=True)]

    def _best(self, proposal: Proposal, poses: Array) -> tuple[Array, Array]:
        """The best few that differ from each other, and their cues."""
        cues = self._cues(proposal, poses, self._fitters[proposal.part].support(self._crop, poses, 160))
        order = np.argsort(-cues @ CUE_WEIGHTS)
        rotations, places = poses[order, :3, :3].reshape(-1, 9), poses[order, :3, 3]
        near = np.linalg.norm(places[:, None] - places, axis=2) < 0.02 * places[:, 2]
        order = order[~np.tril((rotations @ rotations.T > 2.99) & near, -1).any(1)][: 2 * _SURVIVORS]
        return poses[order], cues[order]

    def _cues(self, proposal: Proposal, poses: Array, lengths: Array) -> Array:
        """Per pose: its lengths of edge in box sizes; how well PoET agrees on its rotation, part, place and depth."""
        crop = self._crop
        expected = transform_points(crop.crop_from_camera, proposal.centre)
        aside = np.linalg.norm(poses[:, :2, 3] / poses[:, 2:3, 3] - expected[:2] / expected[2], axis=1)
        agreement = [
            proposal.log_likelihood(crop.crop_from_camera[:3, :3].T @ poses[:, :3, :3]),
            np.full(len(poses), np.log(proposal.probability)),
            np.log1p((aside * crop.focal / self._scale / 0.04) ** 2),
            np.log1p((np.log(poses[:, 2, 3] / expected[2]) / 0.07) ** 2),
        ]
        return np.column_stack([lengths / self._scale, *agreement])


def shaken(poses: Array, radius: float, pattern: int, times: int) -> Array:
    moved = poses.repeat(times, 0)
    index = np.arange(len(moved)) % _SHAKE_TURNS.shape[1]
    moved[:, :3, :3] = _SHAKE_TURNS[pattern, index] @ moved[:, :3, :3]
    moved[:, :2, 3] += radius * _SHAKE_SHIFTS[pattern, index, :2]
    moved[:, :3, 3] *= 1 + _SHAKE_SHIFTS[pattern, index, 2:]
    return moved

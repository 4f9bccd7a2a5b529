"""From PoET's rough hypotheses for a box to the pose that the picture bears out best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from jigless.geometry import Array, transform_points
from jigless.parts import Part, Placement
from jigless.proposals import Candidate, Proposal
from jigless.tracking.crop import Crop, Pyramid
from jigless.tracking.fitter import Fitter, supported_share

_ROTATIONS = 14
_SURVIVORS = 3
_rng = np.random.default_rng(0)
# Edges have many local optima, so each good pose is shaken and aligned again. Units: radians, and the part's radius.
_SHAKE_TURNS = Rotation.from_rotvec(_rng.normal(0, 0.13, (2, 12, 3)).reshape(-1, 3)).as_matrix().reshape(2, 12, 3, 3)
_SHAKE_SHIFTS = _rng.normal(0, (0.05, 0.05, 0.04), (2, 12, 3))

# How much each cue of `cues` says for a pose, in log odds.
CUE_WEIGHTS = np.array([-2.5, 8.0, -1.2, 6.0, 0.0, 0.6, 1.0, -1.0, -1.0])


@dataclass(frozen=True, eq=False)
class Fit:
    part: Part
    camera_from_part: Array
    share: float  # of its edges that the picture bears out
    cues: Array


def cues(fitter: Fitter, crop: Crop, proposal: Proposal, poses: Array, lengths: Array, scale: float) -> Array:
    """Per pose: its lengths of edge in box sizes; then how well PoET agrees on its rotation, part, place and depth."""
    camera_from_crop = crop.crop_from_camera[:3, :3].T
    expected = transform_points(crop.crop_from_camera, proposal.centre)
    aside = np.linalg.norm(poses[:, :2, 3] / poses[:, 2:3, 3] - expected[:2] / expected[2], axis=1) * crop.focal / scale
    deeper = np.log(poses[:, 2, 3] / expected[2])
    rotation = proposal.log_likelihood(camera_from_crop @ poses[:, :3, :3])
    agreement = [
        rotation,
        np.full(len(poses), np.log(proposal.probability)),
        np.log1p((aside / 0.04) ** 2),
        np.log1p((deeper / 0.07) ** 2),
    ]
    return np.column_stack([lengths / scale, *agreement])


def edge_evidence(lengths: Array) -> Array:
    """What the picture alone says for a pose, from its lengths of edge in box sizes."""
    return lengths @ CUE_WEIGHTS[:5]


def search(
    pyramid: Pyramid, candidate: Candidate, fitters: Mapping[Part, Fitter], others: Sequence[Placement]
) -> list[Fit]:
    """The fits that were tried to the end, the best first."""
    likeliest = candidate.proposals[0]
    radius = fitters[likeliest.part].radius
    crop = pyramid.crop(likeliest.centre, 1.1 * radius, others)
    scale = crop.span(likeliest.centre, radius)
    fits = [fit for it in candidate.proposals for fit in _search_part(fitters[it.part], crop, it, scale)]
    return sorted(fits, key=lambda fit: -fit.cues @ CUE_WEIGHTS)


def _search_part(fitter: Fitter, crop: Crop, proposal: Proposal, scale: float) -> list[Fit]:
    def best(poses: Array, count: int) -> Array:
        merits = cues(fitter, crop, proposal, poses, fitter.support(crop, poses, 160), scale) @ CUE_WEIGHTS
        return _distinct(poses[np.argsort(-merits)], count)

    rotations = proposal.rotations(_ROTATIONS)
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, proposal.centre
    poses = crop.crop_from_camera @ poses
    poses = np.concatenate([poses, shaken(poses[:1], fitter.radius, 0, 12), shaken(poses[1:], fitter.radius, 1, 1)])
    fitter.approach(crop, poses)
    for round_, survivors in enumerate((_SURVIVORS, 1)):
        kept = best(poses, 2 * _SURVIVORS)
        tried = shaken(kept[:survivors], fitter.radius, 1 - round_, 6 if survivors > 1 else 12)
        fitter.approach(crop, tried[::2])
        fitter.settle(crop, tried[1::2])
        poses = np.concatenate([kept, tried])
    poses = best(poses, 2 * _SURVIVORS)
    fitter.polish(crop, poses)
    lengths = fitter.support(crop, poses)
    rows = zip(poses, supported_share(lengths), cues(fitter, crop, proposal, poses, lengths, scale), strict=True)
    return [Fit(fitter.part, fitter.out_of(crop, pose), float(share), row) for pose, share, row in rows]


def shaken(poses: Array, radius: float, pattern: int, times: int) -> Array:
    moved = poses.repeat(times, 0)
    index = np.arange(len(moved)) % _SHAKE_TURNS.shape[1]
    moved[:, :3, :3] = _SHAKE_TURNS[pattern, index] @ moved[:, :3, :3]
    moved[:, :2, 3] += radius * _SHAKE_SHIFTS[pattern, index, :2]
    moved[:, :3, 3] *= 1 + _SHAKE_SHIFTS[pattern, index, 2:]
    return moved


def _distinct(poses: Array, count: int) -> Array:
    """The first poses that are not within a few degrees and a fiftieth of the distance of an earlier one."""
    rotations, places = poses[:, :3, :3].reshape(-1, 9), poses[:, :3, 3]
    near = np.linalg.norm(places[:, None] - places, axis=2) < 0.02 * places[:, 2]
    return poses[~np.tril((rotations @ rotations.T > 2.99) & near, -1).any(1)][:count]

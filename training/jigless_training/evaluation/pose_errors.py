"""The field's distances between two poses of a part (Hinterstoisser et al., 2012; Hodaň et al., 2020)."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from jigless.camera import Camera
from jigless.geometry import Array, transform_points
from jigless.mesh import Mesh
from jigless.rendering.rasteriser import rasteriser
from jigless.rendering.stage import Body

SYMMETRY_STEPS = 315
STEPS = np.arange(1, 11) / 20
_VISIBILITY_SLACK = 0.015


def add(points: Array, estimate: Array, truth: Array) -> float:
    return float(np.linalg.norm(transform_points(estimate, points) - transform_points(truth, points), axis=1).mean())


def add_s(points: Array, estimate: Array, truth: Array) -> float:
    return float(KDTree(transform_points(estimate, points)).query(transform_points(truth, points))[0].mean())


def mssd(points: Array, symmetries: Array, estimate: Array, truth: Array) -> float:
    return _least_worst(transform_points(estimate, points), (transform_points(it, points) for it in truth @ symmetries))


def mspd(points: Array, symmetries: Array, estimate: Array, truth: Array, camera: Camera) -> float:
    def pixels(pose: Array) -> Array:
        scaled = points @ (camera.matrix @ pose[:3, :3]).T + camera.matrix @ pose[:3, 3]
        return scaled[:, :2] / scaled[:, 2:]

    return _least_worst(pixels(estimate), map(pixels, truth @ symmetries))


def _least_worst(found: Array, equivalents: Iterable[Array]) -> float:
    return float(np.sqrt(min(np.einsum("ij,ij->i", gap := found - wanted, gap).max() for wanted in equivalents)))


def vsd(mesh: Mesh, estimate: Array, truth: Array, camera: Camera, depth: Array) -> Array:
    """One error for each tolerance in STEPS, which are shares of the diameter."""
    found, wanted = (rasteriser().depth([Body(mesh, pose)], camera, np.eye(4)) for pose in (estimate, truth))
    rows, columns = np.nonzero(found + wanted)
    stretch = 1 / camera.unproject(np.stack([columns, rows], 1))[:, 2]
    found, wanted, measured = (plane[rows, columns] * stretch for plane in (found, wanted, depth))
    found_shows, wanted_shows = (
        (it > 0) & ((it - measured <= _VISIBILITY_SLACK) | (measured == 0)) for it in (found, wanted)
    )
    found_shows |= wanted_shows & (found > 0)
    if not (union := (found_shows | wanted_shows).sum()):
        return np.ones(len(STEPS))
    gaps = np.abs(found - wanted)[found_shows & wanted_shows] / mesh.diameter
    return 1 - (gaps < STEPS[:, None]).sum(1) / union

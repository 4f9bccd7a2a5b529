"""One part's CAD model as a measuring tool: its pose in a frame, and how well that is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jigless.geometry import Array, invert, rigid, rotation_to_ray, tidied
from jigless.parts import Part
from jigless.tracking import lines as ln
from jigless.tracking.align import move, nearest_view
from jigless.tracking.pyramid import Pyramid
from jigless.tracking.viewpoints import viewpoints_of
from jigless.workspace import Workspace

Shown = Callable[[Array], Array]  # which of some edge points no other part hides
_MEASURED_PIXELS = 450  # a part larger than about this is measured on a smaller level
_FOLLOWED_PIXELS = 20
_DEPTH_POINTS = 400
_TURNED_TRACE = 1 + 2 * np.cos(np.radians(2))
_STILL = np.zeros(ln.UNKNOWNS)
_COARSE_SIGMAS, _FINE_SIGMAS = np.array([2.5, 1.5, 1.0, 0.7]), np.array([0.6, 0.4, 0.3, 0.25, 0.25])
_MEASURED_POINTS = 256
# Points, steps to either side, and each round's sigma in pixels.
_PASSES = ((128, 11, _COARSE_SIGMAS), (128, 5, _COARSE_SIGMAS[2:]), (_MEASURED_POINTS, 3, _FINE_SIGMAS))
_SIZE_SIGMA_M, _FOCAL_SIGMA = 0.0001, 0.002
_THICKNESS_SIGMA = 0.00003
# Neighbouring points of an edge err together, so all of a part's edges count as this many independent ones.
_INDEPENDENT_EDGES, _LEAST_EDGE_SIGMA = 24, 0.15
_VAGUE = np.eye(6)  # a radian and a metre, for what the picture leaves open


@dataclass(frozen=True, eq=False)
class Reading:
    """What one picture says. The six unknowns are a turn about the part's centre and a shift, in the camera's axes."""

    camera_from_centre: Array
    information: Array  # the inverse of their covariance, if the part has exactly its CAD size
    share: float  # of its edges in sight that the picture bears out
    in_sight: float  # the share of its edges that are neither hidden by known parts nor outside the frame


class Gauge:
    """Poses are `camera_from_centre`."""

    def __init__(self, part: Part, distance: float) -> None:
        self.part, self.views = part, viewpoints_of(part, distance)
        self.radius = float(np.linalg.norm(part.mesh.hull_points - part.centre, axis=1).max())
        self.part_from_centre = rigid(None, part.centre)
        self.centre_from_part = invert(self.part_from_centre)
        self.size_sigma = math.hypot(_SIZE_SIGMA_M / self.radius, _FOCAL_SIGMA)  # as a share

    def measure(self, pyramid: Pyramid, pose: Array, shown: Shown, far: bool = False) -> Reading:
        """From two pixels away, or if `far`, five."""
        pose, level = pose.copy(), self._level(pyramid, pose, _MEASURED_PIXELS)
        edge, scale = self._edge_points(pose)[:_MEASURED_POINTS], 2.0**level
        flags = shown(edge)
        for count, reach, sigmas in _PASSES[not far and pyramid.frame.depth is None :]:
            lines = self._lines(pyramid, pose, edge, flags[:count])
            fitted = lines, (matches := ln.find_edges(pyramid[level], scale, lines, reach))
            if pyramid.frame.depth is not None:
                fitted = self._with_depth(pyramid, pyramid.frame.depth, pose, lines, matches, scale * sigmas[-1])
            stiffness, crowding = self._stiffness(pyramid, pose, count, 0.0005), count / _INDEPENDENT_EDGES * scale**2
            stiffness[6] = crowding * (_LEAST_EDGE_SIGMA / _THICKNESS_SIGMA) ** 2
            step, normal, variance = ln.fit_lines(*fitted, scale * sigmas, stiffness)
            move(pose, step)
        information = normal[:6, :6] - normal[6, :6, None] * normal[6, :6] / (normal[6, 6] + stiffness[6])
        information /= crowding * (_LEAST_EDGE_SIGMA**2 + variance / scale**2)
        seen = lines[:, ln.IN_SIGHT].sum()
        share = ln.borne_out(lines, matches, step, 0.7 * scale).sum() / (seen + 1)
        return Reading(tidied(pose), information + _VAGUE, float(share), float(seen / len(edge)))

    def follow(
        self, before: Pyramid, was: Array, pyramid: Pyramid, pose: Array, shown: Shown, far: bool
    ) -> tuple[Array, float]:
        """The pose at which the part looks as it did `before`, and how alike it looks, from 0 to 1.

        It reaches a fifth of the part's size from `pose`, or if `far`, its whole size.
        """
        edge, pose = self._edge_points(was)[:80], pose.copy()
        flags, finest = shown(edge), min(self._level(pyramid, pose, _MEASURED_PIXELS), before.top)
        old, top = self._lines(before, was, edge, flags), min(self._level(pyramid, pose, _FOLLOWED_PIXELS), before.top)
        if far:
            lines = self._lines(pyramid, pose, edge, flags[:48])
            shift = ln.find_shift(before[top], old, pyramid[top], lines, 2.0**top, 24)
            middle = lines[:, :2].sum(0) / max(lines[:, ln.IN_SIGHT].sum(), 1)
            start, end = rotation_to_ray(pyramid.frame.camera.unproject(np.array([middle, middle + shift])))
            pose = rigid(end @ start.T) @ pose
        for level in (top, *[top] * far, max(top - 1, finest), max(top - 2, finest)):
            lines, scale = self._lines(pyramid, pose, edge, flags), 2.0**level
            matches = ln.find_likeness(before[level], old, pyramid[level], lines, scale, 4 if level == top else 3)
            stiffness = self._stiffness(pyramid, pose, len(edge), 0.03 if level == top else 0.005)
            move(pose, step := ln.fit_lines(lines, matches, scale * _COARSE_SIGMAS, stiffness)[0])
        return pose, float(ln.borne_out(lines, matches, step, scale).sum() / (lines[:, ln.IN_SIGHT].sum() + 1))

    def edges_at(self, pyramid: Pyramid, pose: Array, shown: Shown) -> tuple[Array, Array, float]:
        """Its lines, how well the picture bears each out, and the pixels of edge that each stands for."""
        edge, level = self._edge_points(pose), self._level(pyramid, pose, _MEASURED_PIXELS)
        lines, scale = self._lines(pyramid, pose, edge, shown(edge)), 2.0**level
        support = ln.borne_out(lines, ln.find_edges(pyramid[level], scale, lines, 2), _STILL, 0.7 * scale)
        gain = np.linalg.norm(lines[:, ln.SLOPES + 3 : ln.SLOPES + 6], axis=1).sum() / (
            lines[:, ln.IN_SIGHT].sum() + 1e-9
        )
        return lines, support, float(edge[0, 7] * gain / len(edge))

    def share_shown(self, pose: Array, shown: Shown) -> float:
        """Of its edges, in the frame or not."""
        return float(shown(self._edge_points(pose)[:_MEASURED_POINTS]).mean())

    def nearest_equivalent(self, pose: Array, reference: Array) -> Array:
        if not self.part.symmetries.continuous and (pose[:3, :3] * reference[:3, :3]).sum() > _TURNED_TRACE:
            return pose
        return self.part.nearest_equivalent(pose @ self.centre_from_part, reference) @ self.part_from_centre

    def pixel_size(self, pyramid: Pyramid, pose: Array) -> float:
        """Of the level that it is measured on, in the frame's pixels."""
        return 2.0 ** self._level(pyramid, pose, _MEASURED_PIXELS)

    @cached_property
    def _surface(self) -> tuple[Array, Array]:
        points, normals = (np.array(rows[:: len(rows) // _DEPTH_POINTS]) for rows in self.part.mesh.samples)
        return points - self.part.centre, normals

    def _with_depth(
        self, pyramid: Pyramid, depth: Array, pose: Array, lines: Array, matches: Array, sigma: float
    ) -> tuple[Array, Array]:
        """Depth's offsets are scaled so that `sigma` pixels stand for twice the sensor's noise."""
        more, found = ln.depth_lines(pose, *self._surface, pyramid.lens, depth)
        found[..., 0] *= sigma / 2
        return np.concatenate([lines, more * sigma / 2]), np.concatenate([matches, found])

    def _edge_points(self, pose: Array) -> Array:
        return self.views.points[nearest_view(self.views.directions, pose)]

    def _level(self, pyramid: Pyramid, pose: Array, pixels: float) -> int:
        return pyramid.level_for(pixels * max(_distance(pose), self.radius) / (2 * self.radius))

    def _stiffness(self, pyramid: Pyramid, pose: Array, count: int, damping: float) -> Array:
        """`damping` is per squared pixel that a motion would move the part's rim by."""
        distance = max(_distance(pose), self.radius)
        unit, turn = damping * count * (pyramid.frame.camera.focal / distance) ** 2, 0.3 * self.radius**2
        shift = unit * 2 * (self.radius / distance) ** 2
        return np.array([unit * turn, unit * turn, unit * turn, shift, shift, shift, 1e12])

    @staticmethod
    def _lines(pyramid: Pyramid, pose: Array, edge: Array, flags: Array) -> Array:
        camera = pyramid.frame.camera
        return ln.lay_lines(pose, edge, flags, pyramid.lens, camera.width, camera.height)


def gauges_of(workspace: Workspace) -> dict[Part, Gauge]:
    distance = float(np.sqrt(np.prod(workspace.listing.working_distance_m)))
    return {part: Gauge(part, distance) for part in workspace.parts}


def _distance(pose: Array) -> float:
    return math.hypot(*pose[:3, 3].tolist())

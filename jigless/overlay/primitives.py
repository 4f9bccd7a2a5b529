"""What to draw for posed parts, in the camera's frame."""

from collections.abc import Sequence

import numpy as np

from jigless.geometry import Array, transform_points
from jigless.parts import Part, Placement
from jigless.rendering.rasteriser import close_up, rasteriser
from jigless.rendering.stage import Body
from jigless.tracking.edges import edges_of
from jigless.v1 import types_pb2 as pb

PART_COLOURS = (0x4CC9F0, 0xFFD60A, 0x80ED99, 0xFF8FAB, 0xFF9F1C, 0xC8A2FF, 0x2EE6D6, 0xD4F75B)
AXIS_COLOURS = (0xFF3B30, 0x28CD41, 0x2F7BFF)
_DEPTH_SIZE = 128
_PIECES_PER_SEGMENT = 12  # short enough to bend with a fisheye lens


def part_colour(part: Part) -> int:
    return PART_COLOURS[(part.id - 1) % len(PART_COLOURS)]


def primitives(placements: Sequence[Placement]) -> pb.Primitives:
    """`placements` are in the camera's frame. Edges that any of them hides are left out."""
    drawing = pb.Primitives()
    bodies = [Body(placed.part.mesh, placed.pose) for placed in placements]
    centres = np.array([transform_points(placed.pose, placed.part.centre) for placed in placements]).reshape(-1, 3)
    distances = np.linalg.norm(centres, axis=1).clip(1e-6)
    spans = np.arcsin(np.minimum(np.array([body.mesh.radius for body in bodies]) / distances, 1))
    apart = np.arccos((centres @ centres.T / np.outer(distances, distances)).clip(-1, 1))
    for placed, centre, overlaps in zip(placements, centres, apart < spans + spans[:, None], strict=True):
        part, colour = placed.part, part_colour(placed.part)
        hull = transform_points(placed.pose, part.mesh.hull_points)
        outline = _outline(placed, hull, [bodies[index] for index in np.flatnonzero(overlaps)])
        drawing.lines.add(kind=pb.LINE_KIND_OUTLINE, colour=colour, segments=outline.ravel().tolist())
        # Axes start at the centre, because a CAD origin can be far from its part.
        for axis, axis_colour in zip(placed.pose[:3, :3].T, AXIS_COLOURS, strict=True):
            tip = centre + axis * min(0.6 * part.mesh.radius, 0.05 * np.linalg.norm(centre))
            drawing.lines.add(kind=pb.LINE_KIND_AXIS, colour=axis_colour, segments=[*centre, *tip])
        top = (hull[:, 1] / hull[:, 2].clip(1e-3)).min() * centre[2]
        drawing.labels.add(text=part.name, colour=colour, position=[centre[0], top, centre[2]])
    return drawing


def _outline(placed: Placement, hull: Array, bodies: Sequence[Body]) -> Array:
    edges, (camera, turn) = edges_of(placed.part.mesh), close_up(hull, _DEPTH_SIZE)
    shown = edges.showing(turn @ placed.pose, camera, rasteriser().depth(bodies, camera, turn))[0]
    if not len(shown):
        return np.empty((0, 2, 3))
    breaks = (np.diff(shown) > 1) | (np.diff(edges.edge[shown]) > 0) | (shown[1:] % _PIECES_PER_SEGMENT == 0)
    first, last = shown[np.append(True, breaks)], shown[np.append(breaks, True)]
    return transform_points(placed.pose, np.stack([edges.ends[first, 0], edges.ends[last, 1]], 1))

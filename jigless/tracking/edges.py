"""The edges of a mesh that show in a picture: its creases, and its silhouette from a given viewpoint."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import trimesh

from jigless.camera import Camera
from jigless.geometry import Array, invert, transform_points
from jigless.mesh import CREASE_ANGLE, Mesh

_PIECES_PER_DIAMETER = 90
_FLAT_ANGLE = 0.01


@dataclass(frozen=True, eq=False)
class Edges:
    """Short pieces of every edge that is not flat."""

    ends: Array  # [n, 2, 3]
    middles: Array
    normals: Array  # [n, 2, 3], of the faces on either side
    is_crease: Array
    edge: Array  # which edge of the mesh each piece is cut from; an edge's pieces follow each other

    def showing(self, camera_from_mesh: Array, camera: Camera, depth: Array) -> tuple[Array, Array]:
        """The pieces that are not hidden in a pinhole's depth picture: their indices, and which are silhouette."""
        sight = invert(camera_from_mesh)[:3, 3] - self.middles
        facing = np.einsum("nij,nj->ni", self.normals, sight) > 0
        silhouette = facing[:, 0] != facing[:, 1]
        indices = np.flatnonzero(silhouette | (self.is_crease & facing[:, 0]))
        points = transform_points(camera_from_mesh, self.middles[indices])
        ahead = points[:, 2].clip(1e-6)
        column = (camera.fx * points[:, 0] / ahead + camera.cx).clip(0, camera.width - 2).astype(int)
        row = (camera.fy * points[:, 1] / ahead + camera.cy).clip(0, camera.height - 2).astype(int)
        around = np.array([depth[row + down, column + right] for down in (0, 1) for right in (0, 1)])
        clear = ((around == 0) | (around > points[:, 2] * (1 - 1.5 / camera.fx))).any(0) & (points[:, 2] > 0.01)
        return indices[clear], silhouette[indices[clear]]


@lru_cache(maxsize=256)
def edges_of(mesh: Mesh) -> Edges:
    shape = mesh.shape
    bent = shape.face_adjacency_angles > _FLAT_ANGLE
    open_edges = trimesh.grouping.group_rows(shape.edges_sorted, require_count=1)
    open_normals = shape.face_normals[shape.edges_face[open_edges]]
    ends = mesh.vertices[np.concatenate([shape.face_adjacency_edges[bent], shape.edges[open_edges]])]
    normals = np.concatenate(
        [shape.face_normals[shape.face_adjacency[bent]], np.stack([open_normals, -open_normals], 1)]
    )
    is_crease = np.append(shape.face_adjacency_angles[bent] > CREASE_ANGLE, np.ones(len(open_edges), bool))

    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    counts = np.ceil(lengths * _PIECES_PER_DIAMETER / mesh.diameter).astype(int)
    edge = np.arange(len(ends)).repeat(counts)
    rank = np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    along = ((rank[:, None] + (0, 1)) / counts[edge, None])[..., None]
    pieces = ends[edge, :1] * (1 - along) + ends[edge, 1:] * along
    return Edges(pieces, pieces.mean(1), normals[edge], is_crease[edge], edge)

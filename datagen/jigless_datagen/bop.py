"""Writes rendered frames in BOP's layout: millimetres, matrices row by row."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from jigless.camera import Camera
from jigless.geometry import Array, bounding_box
from jigless.parts import Part
from jigless.rendering.simulated_camera import Photograph

DEPTH_SCALE = 0.1  # millimetres per count


def write_models(folder: Path, parts: Sequence[Part]) -> None:
    folder.mkdir(parents=True)
    info: dict[int, Any] = {}
    for part in parts:
        shape = part.mesh.shape.copy().apply_scale(1000)
        shape.export(folder / f"obj_{part.id:06d}.ply", encoding="ascii", vertex_normal=True)
        info[part.id] = {"diameter": 1000 * part.mesh.diameter}
        for axis, least, size in zip("xyz", shape.bounds[0], shape.extents, strict=True):
            info[part.id] |= {f"min_{axis}": least, f"size_{axis}": size}
        if discrete := [_in_millimetres(np.array(matrix)).ravel().tolist() for matrix in part.symmetries.discrete]:
            info[part.id]["symmetries_discrete"] = discrete
        if axes := [{"axis": it.axis, "offset": [1000 * x for x in it.offset]} for it in part.symmetries.continuous]:
            info[part.id]["symmetries_continuous"] = axes
    (folder / "models_info.json").write_text(json.dumps(info))


def write_camera(path: Path, camera: Camera) -> None:
    fields = {name: getattr(camera, name) for name in ("width", "height", "fx", "fy", "cx", "cy")}
    path.write_text(json.dumps(fields | {"depth_scale": DEPTH_SCALE}))


def write_scene(folder: Path, camera: Camera, photos: Iterable[Photograph]) -> None:
    for name in ("rgb", "depth", "mask_visib"):
        (folder / name).mkdir(parents=True)
    tables: dict[str, dict[int, Any]] = {"scene_camera": {}, "scene_gt": {}, "scene_gt_info": {}}
    for number, photo in enumerate(photos):
        counts = (photo.geometry.depth * 1000 / DEPTH_SCALE).round()
        _write_png(folder / "rgb" / f"{number:06d}.png", photo.image[..., ::-1])
        _write_png(folder / "depth" / f"{number:06d}.png", np.where(counts < 2**16, counts, 0).astype(np.uint16))
        matrix = [camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1]
        tables["scene_camera"][number] = {"cam_K": matrix, "depth_scale": DEPTH_SCALE}
        poses, infos = tables["scene_gt"].setdefault(number, []), tables["scene_gt_info"].setdefault(number, [])
        for index, truth in enumerate(photo.truths):
            mask, pose = photo.geometry.ids == truth.body_id, _in_millimetres(truth.camera_from_part)
            _write_png(folder / "mask_visib" / f"{number:06d}_{index:06d}.png", 255 * mask.astype(np.uint8))
            poses.append(
                {"obj_id": truth.part.id, "cam_R_m2c": pose[:3, :3].ravel().tolist(), "cam_t_m2c": pose[:3, 3].tolist()}
            )
            seen = int(mask.sum())
            infos.append(
                {
                    "bbox_obj": _sized(truth.part.box(truth.camera_from_part, camera)),
                    "bbox_visib": _sized(bounding_box(np.argwhere(mask)[:, ::-1])),
                    "px_count_all": round(seen / truth.visible_fraction),
                    "px_count_visib": seen,
                    "visib_fract": truth.visible_fraction,
                }
            )
    for name, table in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(table))


def _in_millimetres(transform: Array) -> Array:
    scaled = transform.copy()
    scaled[:3, 3] *= 1000
    return scaled


def _sized(box: Array) -> list[int]:
    left, top, right, bottom = box.round().astype(int).tolist()
    return [left, top, right - left, bottom - top]


def _write_png(path: Path, pixels: Array) -> None:
    path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())

"""The scene bank: rendered frames with their labels, kept compressed in shards that outlive a run."""

import hashlib
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import msgspec
import numpy as np
import safetensors.numpy
import trimesh
from scipy.spatial import KDTree

from jigless.camera import Camera
from jigless.geometry import Array, transform_points
from jigless.images import encode_jpeg
from jigless.parts import Part
from jigless.rendering.scenes import SceneSampler
from jigless.rendering.simulated_camera import photograph
from jigless.storage import cache_folder, write_atomically
from jigless.workspace import Workspace

FRAME_SIZE = 320
LABEL_STEP = 4
PATCHES = 48
SHARD_SCENES = 50
_VERSION = 1


@dataclass(frozen=True)
class Sample:
    image: Array
    label_map: Array  # at every LABEL_STEP-th pixel: 1 + the instance's index, and its surface patch
    classes: Array
    poses: Array
    visible_fractions: Array


@dataclass(frozen=True)
class BankRecipe:
    workspace_folder: Path
    focal: float
    seed: int
    photos: tuple[Path, ...] = ()

    @property
    def camera(self) -> Camera:
        return Camera.centred(FRAME_SIZE, FRAME_SIZE, self.focal * 1.1)

    def folder(self) -> Path:
        workspace = _sampler(self).workspace
        parts = [(part.mesh.digest, part.count, part.symmetries, *(part.colour or ())) for part in workspace.parts]
        assembly = [(placed.part.name, placed.pose.tolist()) for placed in workspace.assembly]
        photos = [(str(photo), photo.stat().st_mtime_ns) for photo in self.photos]
        inputs = [_VERSION, parts, assembly, workspace.listing.working_distance_m, self.focal, self.seed, photos]
        return cache_folder("scenes", hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()[:16])


class Bank:
    def __init__(self, camera: Camera, shards: Sequence[Path]) -> None:
        self.camera = camera
        self._shards = [safetensors.numpy.load_file(path) for path in shards]

    def __len__(self) -> int:
        return len(self._shards) * SHARD_SCENES

    def __getitem__(self, index: int) -> Sample:
        shard, row = self._shards[index // SHARD_SCENES], index % SHARD_SCENES
        jpeg = shard["jpegs"][slice(*shard["jpeg_offsets"][row : row + 2])]
        rows = shard["instances"][slice(*shard["instance_offsets"][row : row + 2])]
        image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
        assert image is not None
        return Sample(
            image, shard["label_maps"][row], rows[:, 0].astype(int), rows[:, 2:].reshape(-1, 4, 4), rows[:, 1]
        )


def fill_bank(recipe: BankRecipe, scenes: int, seconds: float, progress: Callable[[int], None]) -> Bank:
    """Renders until the bank holds `scenes` or the time is up. Shards from earlier runs count."""
    folder, deadline = recipe.folder(), time.monotonic() + seconds
    shards = [folder / f"{number:06d}.safetensors" for number in range(-(-scenes // SHARD_SCENES))]
    missing = [path for path in shards if not path.exists()]
    if missing:
        workers = min(os.cpu_count() or 1, len(missing), 12)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_one_core) as pool:
            jobs = [pool.submit(_render_shard, recipe, path) for path in missing]
            try:
                for done, job in enumerate(jobs, 1):
                    job.result()
                    progress((len(shards) - len(missing) + done) * SHARD_SCENES)
                    if time.monotonic() > deadline:
                        break
            finally:
                pool.shutdown(cancel_futures=True)
    return Bank(recipe.camera, [path for path in shards if path.exists()])


def _use_one_core() -> None:
    os.environ["LP_NUM_THREADS"] = "0"
    cv2.setNumThreads(1)


@cache
def _sampler(recipe: BankRecipe) -> SceneSampler:
    return SceneSampler(Workspace.open(recipe.workspace_folder), recipe.seed, recipe.photos)


@cache
def _patch_finder(part: Part) -> tuple[KDTree, int]:
    """Patch centres spread over the surface, each with its symmetric copies, and the number of copies."""
    points = trimesh.sample.sample_surface(part.mesh.shape, 3000, seed=0)[0]
    symmetries = part.symmetries.transforms(72)
    distance, centres = np.full(len(points), np.inf), []
    for _ in range(min(PATCHES, max(12, 2 * PATCHES // len(symmetries)))):
        centres.append(np.array([transform_points(same, points[distance.argmax()]) for same in symmetries]))
        distance = np.minimum(distance, KDTree(centres[-1]).query(points)[0])
    return KDTree(np.concatenate(centres)), len(symmetries)


def _render_shard(recipe: BankRecipe, path: Path) -> None:
    sampler, first = _sampler(recipe), int(path.stem) * SHARD_SCENES
    jpegs, label_maps, instances = [], [], []
    for index in range(first, first + SHARD_SCENES):
        photo = photograph(sampler.scene(index, recipe.camera), recipe.camera)
        coarse = np.s_[LABEL_STEP // 2 :: LABEL_STEP, LABEL_STEP // 2 :: LABEL_STEP]
        ids, coordinates = photo.geometry.ids[coarse], photo.geometry.coordinates[coarse]
        label_map, rows = np.zeros((*ids.shape, 2), np.uint8), []
        for number, truth in enumerate(photo.truths[:255], 1):
            (tree, copies), mask = _patch_finder(truth.part), ids == truth.body_id
            label_map[mask, 0], label_map[mask, 1] = number, tree.query(coordinates[mask])[1] // copies
            rows.append(
                [sampler.workspace.parts.index(truth.part), truth.visible_fraction, *truth.camera_from_part.flat]
            )
        jpegs.append(np.frombuffer(encode_jpeg(photo.image, 93), np.uint8))
        label_maps.append(label_map)
        instances.append(np.reshape(rows, (-1, 18)))
    shard = {
        "jpegs": np.concatenate(jpegs),
        "jpeg_offsets": np.cumsum([0, *map(len, jpegs)]),
        "label_maps": np.stack(label_maps),
        "instances": np.concatenate(instances),
        "instance_offsets": np.cumsum([0, *map(len, instances)]),
    }
    write_atomically(path, safetensors.numpy.save(shard))

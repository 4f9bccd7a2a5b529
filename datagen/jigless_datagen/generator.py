"""Fills a dataset folder, one whole sequence at a time, so that a killed run can go on."""

import hashlib
import json
import logging
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from jigless.datasets import Dataset
from jigless.errors import JiglessError
from jigless.storage import write_atomically
from jigless.workspace import Workspace
from jigless_datagen import bop
from jigless_datagen.blender.process import Worker
from jigless_datagen.blender.studio import Studio
from jigless_datagen.preview import write_preview
from jigless_datagen.recipe import Recipe
from jigless_datagen.sequences import Sequences

log = logging.getLogger(__name__)


def generate_dataset(workspace: Workspace, recipe: Recipe, out: Path) -> None:
    with ExitStack() as stack:
        studio = Studio(stack.enter_context(Worker())) if recipe.renderer == "blender" else None
        sequences = Sequences(workspace, recipe, studio)
        _claim(out, workspace, recipe)
        bop.write_models(out / "models", workspace.parts)
        bop.write_camera(out / "camera.json", sequences.camera)
        started, frames, draft = time.perf_counter(), 0, out / ".unfinished"
        for index in range(recipe.sequences):
            if (folder := out / recipe.split(index) / f"{index:06d}").exists():
                continue
            shutil.rmtree(draft, ignore_errors=True)
            frames += bop.write_scene(draft, sequences.camera, sequences.shots(index))
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)
            seconds = time.perf_counter() - started
            cycles = f", {studio.cycles_seconds / seconds:.0%} of it in Cycles" if studio else ""
            log.info("sequence %d of %d; %.2f s a frame%s", index + 1, recipe.sequences, seconds / frames, cycles)
    write_preview(out / "preview.jpg", Dataset(out / recipe.split(0)), workspace.parts)


def _claim(out: Path, workspace: Workspace, recipe: Recipe) -> None:
    """A folder holds the work of one recipe on one set of parts; only the number of sequences may change."""
    steps = [(placed.part.id, placed.pose.tolist()) for placed in workspace.assembly]
    parts = [(part.id, part.count, part.mesh.digest) for part in workspace.parts]
    inputs = hashlib.sha256(json.dumps([parts, steps, workspace.listing.working_distance_m]).encode()).hexdigest()
    stamp = msgspec.json.encode({"recipe": msgspec.structs.replace(recipe, sequences=1), "workspace": inputs})
    path = out / "generated.json"
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()) and not (path.exists() and path.read_bytes() == stamp):
        raise JiglessError(
            f"{out} is not empty, and was not made by this recipe from these parts; choose another --out"
        )
    write_atomically(path, stamp)

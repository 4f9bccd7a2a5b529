"""`jigless generate`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from jigless.commands.options import WorkspaceName
from jigless.errors import JiglessError

log = logging.getLogger(__name__)
FRAMES_PER_SCENE = 100


def generate(
    workspace: WorkspaceName,
    out: Annotated[Path, typer.Option(help="A new or empty folder for the dataset.")] = Path("dataset"),
    frames: Annotated[int, typer.Option(min=1)] = 100,
    camera: Annotated[
        Path | None, typer.Option(help="A pinhole camera file.", show_default="640x480, f = 1066")
    ] = None,
    seed: Annotated[int, typer.Option(min=1000, help="Seeds below 1000 belong to training.")] = 1000,
) -> None:
    """Render labelled frames of the parts with the fast renderer, as a BOP test set."""
    from jigless.camera import Camera
    from jigless.camera_files import read_camera
    from jigless.rendering.scenes import SceneSampler
    from jigless.rendering.simulated_camera import photograph
    from jigless.workspace import Workspace
    from jigless_datagen import bop

    opened, lens = Workspace.open(workspace), read_camera(camera) if camera else Camera.centred(640, 480, 1066)
    if not lens.is_pinhole:
        raise JiglessError(f"{camera}: has lens distortion, which BOP's layout cannot record")
    if out.exists() and any(out.iterdir()):
        raise JiglessError(f"{out} is not empty")
    sampler = SceneSampler(opened, seed)
    bop.write_models(out / "models", opened.parts)
    bop.write_camera(out / "camera.json", lens)
    for scene, first in enumerate(range(0, frames, FRAMES_PER_SCENE)):
        indices = range(first, min(first + FRAMES_PER_SCENE, frames))
        bop.write_scene(
            out / "test" / f"{scene:06d}", lens, (photograph(sampler.scene(it, lens), lens) for it in indices)
        )
        log.info("%d of %d frames", indices.stop, frames)
    typer.echo(out)

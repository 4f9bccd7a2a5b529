"""`jigless train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jigless.commands.options import WorkspaceName
from jigless.errors import JiglessError


def train(
    workspace: WorkspaceName,
    minutes: Annotated[
        float | None,
        typer.Option(min=0.01, help="Time budget, rendering included.", show_default="20 with a GPU, else 120"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for the model.", show_default="WORKSPACE/model")] = None,
    backgrounds: Annotated[Path | None, typer.Option(help="Your own photos, with none of the parts in them.")] = None,
    scenes: Annotated[int | None, typer.Option(min=1, help="Scenes to render.", show_default="by the clock")] = None,
    preset: Annotated[Literal["default", "published"], typer.Option(help="The networks' size and form.")] = "default",
    seed: Annotated[int, typer.Option(min=0, max=999)] = 0,
) -> None:
    """Learn the parts from their CAD, and write a model that is ready to serve."""
    from jigless.images import list_images
    from jigless.networks.device import best_device
    from jigless.workspace import DEMO, Workspace
    from jigless_training import loop

    opened = Workspace.open(workspace)
    if opened.folder == DEMO and out is None:
        raise JiglessError("this would replace the bundled model; name a folder with --out")
    out = out or opened.model_folder
    out.mkdir(parents=True, exist_ok=True)
    minutes = minutes or (20 if best_device().type == "cuda" else 120)
    photos = tuple(list_images(backgrounds.resolve())) if backgrounds else ()
    loop.train(opened, loop.Plan(minutes, preset, scenes, photos, seed), out)
    typer.echo(out)

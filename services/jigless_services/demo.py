"""`jigless demo`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from jigless.commands.options import has_screen

log = logging.getLogger(__name__)


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Open no window.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Folder for the video and results.", show_default="demo-output, without a window"),
    ] = None,
) -> None:
    """Start the four services and play an assembly of the demo kit through them."""
    from jigless.rendering.film import film_files
    from jigless.workspace import Workspace
    from jigless_services.playback import play

    if not headless and not has_screen():
        log.info("there is no screen, so the demo is written to files")
        headless = True
    options = ["--no-window", "--every-frame"] if headless else ["--window"]
    if out := out or (Path("demo-output") if headless else None):
        out.mkdir(parents=True, exist_ok=True)
        options += [f"--out={out / 'annotated.mp4'}", f"--results={out / 'results.jsonl'}"]
    video, camera = film_files(Workspace.open("demo"))
    log.info("starting the services")
    play("demo", video, camera, options)
    if out:
        typer.echo(f"{out / 'annotated.mp4'}\n{out / 'results.jsonl'}")

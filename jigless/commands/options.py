"""Arguments and defaults that several commands share."""

import os
import sys
from typing import Annotated

import typer

WorkspaceName = Annotated[
    str, typer.Argument(metavar="WORKSPACE", help="A workspace folder, or `demo` for the bundled kit.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DEFAULT_PORT = 7450


def has_screen() -> bool:
    """Without one, opening a window aborts the process."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))

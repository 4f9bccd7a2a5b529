"""Arguments that several commands share."""

from typing import Annotated

import typer

WorkspaceName = Annotated[str, typer.Argument(metavar="WORKSPACE", help="A workspace folder, or `demo` for the bundled kit.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

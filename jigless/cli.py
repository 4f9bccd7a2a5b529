"""The `jigless` command. Subcommands come from entry points, and import their heavy parts only when they run."""

import logging
import os
import sys
from importlib.metadata import entry_points

import typer

from jigless.errors import JiglessError


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle threads spin
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    app = typer.Typer(
        help="Markerless 6D poses and assembly guidance, learnt from CAD alone.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in sorted(entry_points(group="jigless.commands")):
        logging.getLogger(command.module.partition(".")[0]).setLevel(logging.INFO)
        app.command(command.name)(command.load())
    try:
        app()
    except (JiglessError, OSError) as error:
        sys.exit(f"jigless: {error}")
    except ModuleNotFoundError as error:
        extra = "cluster" if error.name == "ray" else "host"
        sys.exit(f"jigless: this command needs {error.name}; install Jigless with its `{extra}` extra")

"""Where derived files live, and writing files so that a kill never leaves half of one."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_folder(*names: str) -> Path:
    folder = platformdirs.user_cache_path("jigless").joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def state_folder(name: str) -> Path:
    """For credentials, so only the user may enter it."""
    folder = platformdirs.user_state_path("jigless") / name
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes, mode: int = 0o666, replace: bool = True) -> None:
    """Without `replace`, the first writer wins."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)

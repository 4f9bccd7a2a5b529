"""Where derived files live, and writing files so that a kill never leaves half of one."""

import os
from pathlib import Path

import platformdirs


def cache_folder(*names: str) -> Path:
    folder = platformdirs.user_cache_path("jigless").joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

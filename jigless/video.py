"""Reading cameras and videos, and writing H.264."""

import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

import av
import cv2

from jigless.errors import JiglessError
from jigless.geometry import Array


class VideoSource:
    """A device number or path, a file or a URL. Yields the seconds since its start, and RGB pictures."""

    def __init__(self, source: str, size: tuple[int, int] | None = None) -> None:
        """`size` is asked of a device."""
        self.is_file = Path(source).is_file()
        self._is_device = not self.is_file and "://" not in source
        # A URL may hold a password, which must not reach a message or a result.
        self.name = (urlsplit(source).hostname or "the URL") if "://" in source else source
        if not (self.is_file or source.isdecimal() or "://" in source or Path(source).is_char_device()):
            raise JiglessError(f"{source}: no such file or device")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(int(source) if source.isdecimal() and not self.is_file else source)
        if not self._capture.isOpened():
            raise JiglessError(f"{self.name}: cannot be opened as a camera or a video")
        if size and self._is_device:
            self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])

    def __iter__(self) -> Iterator[tuple[float, Array]]:
        started, count = time.monotonic(), 0
        try:
            while (picture := self._capture.read()[1]) is not None:
                seconds = (
                    self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self.is_file else time.monotonic() - started
                )
                count += 1
                yield seconds, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if not count or self._is_device:
            raise JiglessError(f"{self.name}: gave no more pictures after {count}")


class VideoWriter:
    """Each picture keeps its own time, so dropped frames do not speed the video up."""

    def __init__(self, path: Path, rate: int = 30) -> None:
        try:
            self._file = av.open(str(path.resolve()), "w")
            self._stream = self._file.add_stream("libx264", rate, {"crf": "18", "preset": "superfast"})
        except ValueError as error:
            raise JiglessError(f"{path}: name a video file that ends in .mp4 or .mkv") from error
        self._stream.codec_context.time_base = Fraction(1, 1000)
        self._last_ms = -1

    def write(self, seconds: float, image: Array) -> None:
        if self._last_ms < 0:
            self._stream.height, self._stream.width = (side + side % 2 for side in image.shape[:2])
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = self._last_ms = max(round(seconds * 1000), self._last_ms + 1)
        self._file.mux(self._stream.encode(frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._last_ms >= 0:
            self._file.mux(self._stream.encode())
        self._file.close()

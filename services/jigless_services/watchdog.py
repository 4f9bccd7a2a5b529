"""Ends a service that hangs, with every thread's stack in its log, so that `serve` or Compose starts it afresh."""

import faulthandler
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

HUNG_SECONDS = 120.0
_busy_since: dict[int, float] = {}


@contextmanager
def watched() -> Iterator[None]:
    _busy_since[threading.get_ident()] = time.monotonic()
    try:
        yield
    finally:
        del _busy_since[threading.get_ident()]


def feed() -> None:
    """For the event loop to call, again and again. The timer needs neither the loop nor the interpreter's lock."""
    now = time.monotonic()
    left = min(_busy_since.copy().values(), default=now) + HUNG_SECONDS - now
    faulthandler.dump_traceback_later(max(left, 0.001), exit=True)

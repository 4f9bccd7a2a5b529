"""What a training run is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Preset = Literal["default", "published", "published-fast"]
DetectorSize = Literal["small", "tiny", "csp", "p5", "p6", "p7"]
Learns = Literal["both", "detector", "poet"]
Boxes = Literal["detector", "jittered", "true"]


@dataclass(frozen=True)
class Plan:
    minutes: float
    scenes: int | None = None  # None renders for a share of the time
    photos: tuple[Path, ...] = ()
    datasets: tuple[Path, ...] = ()
    preset: Preset = "default"
    detector: DetectorSize | None = None  # None is the preset's
    learns: Learns = "both"
    boxes: Boxes = "detector"
    start_from: Path | None = None
    freeze_percent: float = 0
    seed: int = 0

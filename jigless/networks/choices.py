"""The names that choose a network. They stand apart so that the command line need not import torch."""

from typing import Literal

Preset = Literal["default", "published", "published-fast", "rgbd", "rgbd-published"]
Variant = Literal["resupply", "base", "no-transformer"]
DetectorSize = Literal["small", "tiny", "csp", "p5", "p6", "p7"]

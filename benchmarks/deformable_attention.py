"""The CUDA kernel against the PyTorch reference, on an encoder layer of the published PoET. Needs a GPU."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils.benchmark import Timer

from jigless.ops.deformable_attention import deformable_attention, reference

SHAPES = [60, 80, 30, 40, 15, 20, 8, 10]
QUERIES, WIDTH, POINTS = 6380, 256, 4


def microseconds(work: Callable[[], object]) -> float:
    return round(1e6 * Timer("work()", globals={"work": work}).blocked_autorange(min_run_time=0.3).median, 1)


def replayed(work: Callable[[], object]) -> float:
    """From a CUDA graph, so that Python's share is left out."""
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return microseconds(graph.replay)


def measure(batch: int, heads: int, dtype: torch.dtype) -> dict[str, object]:
    sizes = np.reshape(SHAPES, (-1, 2))[:, ::-1]
    spots = np.concatenate([(np.argwhere(np.ones(size[::-1]))[:, ::-1] + 0.5) / size for size in sizes])
    cells = torch.tensor(spots[:, None] * sizes - 0.5, dtype=torch.float32, device="cuda")
    anchors = torch.cat([cells, torch.ones_like(cells)], -1).repeat(batch, 1, 1, 1)
    noise = partial(torch.randn, batch, QUERIES, heads, dtype=dtype, device="cuda")
    value, upstream, offsets, logits = (
        noise(WIDTH // heads),
        noise(WIDTH // heads),
        2 * noise(4, POINTS, 2),
        noise(4, POINTS),
    )
    inputs = (value, SHAPES, anchors, offsets, logits)
    wanted = reference(*inputs).float()
    return {
        "batch": batch,
        "heads": heads,
        "dtype": str(dtype),
        "relative_error": float((deformable_attention(*inputs) - wanted).norm() / wanted.norm()),
        "forward_us": replayed(lambda: deformable_attention(*inputs)),
        "backward_us": replayed(lambda: torch.ops.jigless.deformable_attention_backward(*inputs, upstream)),
        "reference_forward_us": microseconds(lambda: reference(*inputs)),
    }


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        for batch, heads in ((1, 16), (1, 8), (8, 16), (8, 8)):
            print(json.dumps(measure(batch, heads, dtype)))

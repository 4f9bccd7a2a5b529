"""Running a network for inference. On a GPU each shape of input becomes one CUDA graph, so Python costs nothing."""

import gc
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from jigless.networks.device import reduced_precision

T = TypeVar("T")
_KEPT_GRAPHS, _BUCKET = 16, 8
_turn = threading.Lock()  # one graph's inputs serve every thread, and only one capture may be under way


def bucketed(rows: Tensor) -> Tensor:
    """On a GPU the last row is repeated up to a round number, so that few graphs serve all counts."""
    return torch.cat([rows, rows[-1:].expand(-len(rows) % _BUCKET, *rows.shape[1:])]) if rows.is_cuda else rows


class Replayed(Generic[T]):
    """`network` takes tensors and then hashable settings. It must neither read a tensor's values nor copy any in."""

    def __init__(self, network: Callable[..., T]) -> None:
        self._network, self._graph = network, lru_cache(_KEPT_GRAPHS)(partial(_capture, network))

    @torch.inference_mode()
    def __call__(self, *tensors: Tensor, **settings: Any) -> T:
        with reduced_precision(device := tensors[0].device):
            if device.type != "cuda":
                return self._network(*tensors, **settings)
            with _turn:
                graph, inputs, outputs = self._graph(device, *((it.shape, it.dtype) for it in tensors), **settings)
                for kept, given in zip(inputs, tensors, strict=True):
                    kept.copy_(given)
                graph.replay()
                return tree_map_only(Tensor, Tensor.clone, outputs)


def _capture(
    network: Callable[..., T], device: torch.device, *forms: Any, **settings: Any
) -> tuple[Any, list[Tensor], T]:
    inputs = [torch.ones(shape, dtype=dtype, device=device) for shape, dtype in forms]
    (aside := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(aside):  # kernels are compiled and chosen on their first run, which no graph may hold
        network(*inputs, **settings)
    torch.cuda.current_stream().wait_stream(aside)
    gc.collect()  # freeing an old graph during a capture would abort it
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=aside, capture_error_mode="thread_local"):
        return graph, inputs, network(*inputs, **settings)

"""Flash attention and CUDA graphs, imitated on the CPU's own tensors, so that the code around them can run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from asr.accelerate.cuda_graphs import GRAPHS
from asr.accelerate.segments import FLASH
from asr.core.devices import TRITON
from stand_in.device import READS

GPU_MEMORY = 80 << 30


@contextmanager
def imitating_cuda_features() -> Iterator[None]:
    """Within this, `asr.accelerate.gpu.layers` work on the CPU. It needs Triton's interpreter."""
    changes = [
        patch.multiple(route, device_type="cpu", passed=set(), failed=set()) for route in (TRITON, FLASH, GRAPHS)
    ]
    imitations: dict[str, Any] = {
        "CUDAGraph": _Graph,
        "graph": lambda graph, *_, **__: graph,
        "graph_pool_handle": Mock(),
        "Stream": Mock(),
        "current_stream": Mock(),
        "stream": nullcontext,
        "device": nullcontext,
        "get_device_properties": lambda _: SimpleNamespace(total_memory=GPU_MEMORY),
    }
    with ExitStack() as stack:
        for change in (*changes, patch("asr.accelerate.cuda_graphs.cuda", SimpleNamespace(**imitations))):
            stack.enter_context(change)
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        library.impl("_flash_attention_forward", _flash_forward, "CPU")
        library.impl("_flash_attention_backward", _flash_backward, "CPU")
        yield


class _Graph(TorchDispatchMode):
    """A replay repeats the recorded operators on the recorded tensors. As on a GPU, no Python of the caller's runs."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in READS:
            raise RuntimeError(f"{func} makes the host wait, which a CUDA graph cannot record")
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def replay(self) -> None:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, recorded in self.calls:
                for old, new in zip(tree_leaves(recorded), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(old, Tensor):
                        old.copy_(new)


def _attention_weights(query: Tensor, key: Tensor, bounds: Tensor, longest: int, scale: float) -> Tensor:
    """[heads, N, N]. As in the real kernel, a row that no segment covers within `longest` comes out wrong."""
    allowed = torch.zeros(len(query), len(query), dtype=torch.bool)
    for start, end in pairwise(bounds.tolist()):
        allowed[start : min(end, start + longest), start:end] = True
    scores = torch.einsum("qhd,khd->hqk", query.float(), key.float()) * scale
    return scores.masked_fill(~allowed, -torch.inf).softmax(2)


def _flash_forward(
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, _: Tensor, longest: int, *__: Any, scale: float
) -> tuple[Tensor, ...]:
    if query.dtype == torch.float32 or query.shape[2] % 8 or bounds.dtype != torch.int32:
        raise RuntimeError("Flash attention takes half precision, heads in multiples of 8, and int32 bounds")
    attended = torch.einsum("hqk,khd->qhd", _attention_weights(query, key, bounds, longest, scale), value.float())
    unused = torch.zeros(query.shape[1], len(query)), torch.zeros(2, dtype=torch.uint64)
    return attended.to(query.dtype).contiguous(), *unused, torch.zeros((), dtype=torch.uint64), query.new_zeros(0)


def _flash_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, scale: float, **_: Any
) -> tuple[Tensor, ...]:
    _out, _log_sums, bounds, _key_bounds, longest, *_more = rest
    weights = _attention_weights(query, key, bounds, longest, scale)
    d_weights = torch.einsum("qhd,khd->hqk", grad.float(), value.float())
    d_scores = weights * (d_weights - (weights * d_weights).sum(2, keepdim=True)) * scale
    grads = [
        torch.einsum("hqk,khd->qhd", d_scores, key.float()),
        torch.einsum("hqk,qhd->khd", d_scores, query.float()),
        torch.einsum("hqk,qhd->khd", weights, grad.float()),
    ]
    return tuple(part.to(query.dtype).contiguous() for part in grads)

"""Which faster layers a network gets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from asr.accelerate import cpu_inference, cpu_training, gpu, int8
from asr.accelerate.swap import swap_classes
from asr.core.devices import TRITON
from asr.core.errors import InputError
from asr.models import Transducer


def for_inference(network: Transducer, in_int8: bool = False) -> Transducer:
    """Convert `network`, whose weights must not change or move again, and return it in evaluation mode.

    in_int8: the encoder multiplies in integers, on the CPU. A Conformer then gives up its float weights.
    """
    network.eval().requires_grad_(False)
    on_cpu = network.device.type == "cpu"
    faster = cpu_inference.layers() if on_cpu else [*gpu.layers(network.device), gpu.CastOnceLinear]
    # A fixed linear layer rounds differently once it has arranged its weight, and quantising would magnify that.
    left_alone = {layer for layer in network.encoder.modules() if in_int8 and isinstance(layer, nn.Linear)}
    swap_classes((layer for layer in network.modules() if layer not in left_alone), faster)
    if in_int8:
        int8.convert(network)
    return network


def for_training(
    network: Transducer, compiler: str | None = None, recompute: bool = False, cuda_graphs: bool = False
) -> Transducer:
    """Convert `network`, which must already be on its device, and return it.

    compiler: the back end of `torch.compile` for the encoder's blocks.
    recompute: activation checkpointing, in which each block runs twice and keeps only its input.
    cuda_graphs: replay the blocks of small batches as CUDA graphs. Each forward pass must then be followed by its
        backward pass before the next.
    """
    blocks = network.encoder.repeated_blocks()
    if network.device.type == "cpu":
        compiled = {layer for block in blocks for layer in block.modules()} if compiler else set()
        swap_classes((layer for layer in network.modules() if layer not in compiled), cpu_training.layers())
    else:
        swap_classes(network.modules(), gpu.layers(network.device, cuda_graphs and not recompute))
    for block in blocks:
        if compiler:
            compile_block(block, compiler)
        if recompute:
            _recompute(block)
    return network


def can_compile_for_gpu(device: torch.device) -> bool:
    """PyTorch's compiler writes Triton kernels, so it works where ours do."""
    return TRITON.usable(device, gpu.check_convolutions)


def check_compiler(name: str) -> None:
    if name not in torch.compiler.list_backends(exclude_tags=()):
        raise InputError(f"run.compile must be true, false or a back end of torch.compile; got {name}")


def compile_block(block: nn.Module, backend: str | Callable[..., Any]) -> None:
    """Block by block and with dynamic shapes, so that one graph serves every layer and every batch."""
    from torch.fx.experimental import _config as shape_config

    shape_config.use_duck_shape = False  # sizes that are equal in the first batch need not stay so
    block.compile(dynamic=True, backend=backend)


def _recompute(block: nn.Module) -> None:
    # A partial, unlike a closure, follows the block into a deep copy.
    block.forward = partial(checkpoint, block.forward, use_reentrant=False)

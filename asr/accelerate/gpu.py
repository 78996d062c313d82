"""Layers for a GPU.

They stay clear of cuDNN, which builds a plan for each new shape, since speech batches keep bringing new ones.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from asr.accelerate.cuda_graphs import GRAPHS, GraphCache, check_graphs, fits_in_a_graph
from asr.accelerate.segments import FLASH, MAX_HEAD_DIM, Segments, attend_segments, check_flash
from asr.accelerate.swap import Converted
from asr.core.devices import TRITON, Results, compute_dtype, upload
from asr.models.attention import Context, Past, RotaryAttention
from asr.models.conformer import Blocks, Convolution
from asr.models.packing import Packing
from asr.models.subsampling import Subsampling

UNPLANNED_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
KEPT_BYTES = 80  # about what a block keeps for the backward pass, for each value of its input


def layers(device: torch.device, cuda_graphs: bool = False) -> list[type]:
    """The faster layers that work on `device`."""
    faster: list[type] = [HalfLayerNorm, ChannelsFirstConv2d, UnplannedTransformerLayer, SegmentAttention]
    faster.append(GraphedBlocks if cuda_graphs and GRAPHS.usable(device, check_graphs) else SegmentBlocks)
    if TRITON.usable(device, check_convolutions):
        faster += [FusedSubsampling, SegmentConvolution]
    return faster


class SegmentContext(NamedTuple):
    """A `Context` with the rows' segments. Where no layer pads the rows, it has no `packing` and no `mask`."""

    packing: Packing | None
    positions: tuple[Tensor, ...]
    mask: Tensor | None
    segments: Segments


class SegmentBlocks(Converted, Blocks):
    def forward(self, x: Tensor, context: Context) -> Tensor:
        segments = Segments.of(context.packing.lengths, len(x), x.device)
        if self._needs_no_padding(x, context):
            return self.run_unpadded(x, SegmentContext(None, context.positions, None, segments))
        with sdpa_kernel(UNPLANNED_ATTENTION):
            return self.run(x, SegmentContext(*context, segments))

    def run(self, x: Tensor, context: Any) -> Tensor:
        return super().forward(x, context)

    def run_unpadded(self, x: Tensor, context: SegmentContext) -> Tensor:
        return self.run(x, context)

    def _needs_no_padding(self, x: Tensor, context: Context) -> bool:
        attention = self.first.attention
        convolution = self.first.convolution
        sees_whole_clips = context.mask.shape[2] == 1
        return (
            sees_whole_clips
            and isinstance(attention, SegmentAttention)
            and isinstance(convolution, SegmentConvolution)
            and isinstance(convolution.depthwise_norm, nn.LayerNorm)
            and attention.head_dim <= MAX_HEAD_DIM
            and compute_dtype(x) != torch.float32
            and FLASH.usable(x.device, check_flash)
        )


class GraphedBlocks(SegmentBlocks):
    """In a small batch, launching the kernels takes the host longer than the GPU needs to run them."""

    def prepare(self) -> None:
        self.graphs = GraphCache()

    def run_unpadded(self, x: Tensor, context: SegmentContext) -> Tensor:
        is_training = self.training and x.requires_grad and not torch.is_anomaly_enabled()
        if is_training and fits_in_a_graph(x.numel() * len(self) * KEPT_BYTES, x.device):
            return self.graphs.run(Blocks(self), x, context)
        return self.run(x, context)


class SegmentAttention(Converted, RotaryAttention):
    def attend_rows(self, query_key: Tensor, value: Tensor, context: Any, past: Past) -> Tensor:
        if context.mask is not None:
            return super().attend_rows(query_key, value, context, past)
        query, key = query_key.chunk(2, 1)
        return attend_segments(query, key, value, context.segments).flatten(1)


class SegmentConvolution(Converted, Convolution):
    def convolve_rows(self, rows: Tensor, context: Any, past: Past) -> Tensor:
        if past:
            return super().convolve_rows(rows, context, past)
        from asr.accelerate.triton_depthwise import depthwise

        layer: Any = self.depthwise
        mixed = depthwise(rows, layer.weight.flatten(1).T, context.segments.spans, self.lead)
        return mixed + layer.bias.to(mixed.dtype)


class FusedSubsampling(Converted, Subsampling):
    def stem(self, features: Tensor, lengths: Tensor) -> Tensor:
        if features.requires_grad:  # the kernel has gradients only for its weights
            return super().stem(features, lengths)
        from asr.accelerate.triton_stem import stem

        depthwise: Any = self.depthwise[0]
        return stem(features.float(), upload(lengths, features.device), self.first, depthwise, compute_dtype(features))


class ChannelsFirstConv2d(Converted, nn.Conv2d):
    """With the channels first, PyTorch runs a depthwise kernel of its own."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.contiguous() if self.groups > 1 else x)


class UnplannedTransformerLayer(Converted, nn.TransformerEncoderLayer):
    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        with sdpa_kernel(UNPLANNED_ATTENTION):
            return super().forward(*arguments, **options)


class HalfLayerNorm(Converted, nn.LayerNorm):
    """Keeps a bfloat16 input's type, as on the CPU. CUDA's autocast returns float32, which doubles the traffic."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.bfloat16 or self.bias is None:
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)


class CastOnceLinear(Converted, nn.Linear):
    """For fixed weights, which autocast would cast again at every call."""

    def prepare(self) -> None:
        self.cast: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def forward(self, x: Tensor) -> Tensor:
        dtype = compute_dtype(x)
        if dtype not in self.cast:
            self.cast[dtype] = self.weight.to(dtype), None if self.bias is None else self.bias.to(dtype)
        return F.linear(x, *self.cast[dtype])


def check_convolutions(device: torch.device) -> tuple[Results, Results]:
    """Both Triton convolutions and their gradients. With small whole numbers, every sum is exact, in bfloat16 too."""
    found: list[Tensor] = []
    expected: list[Tensor] = []
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        for is_mixed in (False, True) if device.type == "cuda" else (False,):
            with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
                found += _convolved(FusedSubsampling, SegmentConvolution, device)
            with torch.autocast("cpu", enabled=False):
                expected += _convolved(Subsampling, Convolution, torch.device("cpu"))
    return found, expected


def _convolved(subsampling_class: type, convolution_class: type, device: torch.device) -> Results:
    subsampling = subsampling_class(bins=8, channels=16, dim=16, factor=4).to(device)
    convolution = convolution_class(dim=16, kernel=3, norm="layer", causal=False).to(device)
    weights = [subsampling.first.weight, subsampling.depthwise[0].weight, convolution.depthwise.weight]
    for weight in (*subsampling.parameters(), *convolution.parameters()):
        weight.data.copy_(_whole_numbers(*weight.shape))
    lengths = torch.tensor([9, 5])
    stem = subsampling.stem(_whole_numbers(2, 9, 8).to(device), lengths)

    rows = _whole_numbers(14, 16).to(device)
    rows = rows.to(compute_dtype(rows)).requires_grad_()
    context = SegmentContext(Packing(lengths, 9, device), (), None, Segments.of(lengths, len(rows), device))
    mixed = convolution.convolve_rows(rows, context, None)
    gradients = torch.autograd.grad(stem.float().sum() + mixed.float().sum(), [rows, *weights])
    return [result.detach().float() for result in (stem, mixed, *gradients)]


def _whole_numbers(*shape: int) -> Tensor:
    return torch.arange(float(torch.Size(shape).numel())).square().cos().round().view(shape)

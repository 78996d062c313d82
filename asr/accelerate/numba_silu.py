"""SiLU on the CPU. PyTorch's own spends most of its time on an exponential that is exact to the last bit."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from asr.accelerate.swap import Converted
from asr.core.kernels import Array, can_take, exact, kernel, load, sigmoid, store

MIN_VALUES = 1 << 14  # fewer do not repay a kernel's launch


class FastSiLU(Converted, nn.SiLU):
    def forward(self, x: Tensor) -> Tensor:
        if self.inplace or x.numel() < MIN_VALUES or not can_take(x):
            return super().forward(x)
        return _SiLU.apply(x.contiguous())


class _SiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        output = torch.empty_like(x)
        _forward(_rows(x), _rows(output))
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        d_x = torch.empty_like(x)
        _backward(_rows(x), _rows(grad.contiguous()), _rows(d_x))
        return d_x


def _rows(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


@kernel
def _forward(x: Array, output: Array) -> None:
    for row in numba.prange(len(x)):
        _forward_row(x[row], output[row])


@exact
def _forward_row(x: Array, output: Array) -> None:
    for index in range(len(x)):
        value = load(x[index])
        store(output, index, value * sigmoid(value))


@kernel
def _backward(x: Array, grad: Array, d_x: Array) -> None:
    for row in numba.prange(len(x)):
        _backward_row(x[row], grad[row], d_x[row])


@exact
def _backward_row(x: Array, grad: Array, d_x: Array) -> None:
    one = np.float32(1)
    for index in range(len(x)):
        value = load(x[index])
        gate = sigmoid(value)
        store(d_x, index, load(grad[index]) * gate * (one + value * (one - gate)))

"""`asr.losses.rows` on the CPU, and the joint's work on either side of its product: one pass over a row for each."""

import numba
import numpy as np
import torch
from torch import Tensor

from asr.core.kernels import Array, exact, exp, extremes, kernel, load, store, summing

LOWEST = np.finfo(np.float32).min
COLUMNS_PER_THREAD = 128


def summarise(logits: Tensor, targets: Tensor, special: Tensor) -> Tensor:
    summary = torch.empty(len(logits), 2 + len(special), dtype=torch.float32)
    _summarise(logits.contiguous(), targets.contiguous(), special, summary)
    return summary


def logit_gradient(logits: Tensor, targets: Tensor, special: Tensor, summary: Tensor, grad: Tensor) -> Tensor:
    logits = logits.contiguous()
    _gradient(logits, targets.contiguous(), special, summary.contiguous(), grad.contiguous())
    return logits


def rectified_sum(encoder: Tensor, predictor: Tensor, frame: Tensor, position: Tensor) -> Tensor:
    """``relu(encoder[frame] + predictor[position])``."""
    hidden = encoder.new_empty(len(frame), encoder.shape[1])
    _rectified_sum(encoder.contiguous(), predictor.contiguous(), frame, position, hidden)
    return hidden


def add_rectified_gradient(
    grad: Tensor, hidden: Tensor, frame: Tensor, position: Tensor, d_encoder: Tensor, d_predictor: Tensor
) -> None:
    """Add what follows from the `grad` of `hidden`, a `rectified_sum`, to `d_encoder` and `d_predictor`."""
    _add_gradient(grad.contiguous(), hidden, frame, position, d_encoder, d_predictor)


@kernel
def _summarise(logits: Array, targets: Array, special: Array, summary: Array) -> None:
    for row in numba.prange(len(logits)):
        _summarise_row(logits[row], targets[row], special, summary[row])


@exact
def _summarise_row(logits: Array, target: int, special: Array, summary: Array) -> None:
    summary[1] = load(logits[target])
    for index, column in enumerate(special):
        summary[2 + index] = load(logits[column])
        store(logits, column, np.float32(-np.inf))
    _, top = extremes(logits)
    top = LOWEST if top < LOWEST else top
    summary[0] = top + np.log(_sum_of_exponentials(logits, top))


@summing
def _sum_of_exponentials(logits: Array, shift: np.float32) -> np.float32:
    total = np.float32(0)
    for column in range(len(logits)):
        total += exp(load(logits[column]) - shift)
    return total


@kernel
def _gradient(logits: Array, targets: Array, special: Array, summary: Array, grad: Array) -> None:
    for row in numba.prange(len(logits)):
        _gradient_row(logits[row], targets[row], special, summary[row], grad[row])


@exact
def _gradient_row(logits: Array, target: int, special: Array, summary: Array, grad: Array) -> None:
    all_labels = summary[0]
    scale = grad[0]
    at_target = scale * exp(load(logits[target]) - all_labels) + grad[1]
    for column in range(len(logits)):
        store(logits, column, scale * exp(load(logits[column]) - all_labels))
    store(logits, target, at_target)
    for index, column in enumerate(special):
        store(logits, column, grad[2 + index])


@kernel
def _rectified_sum(encoder: Array, predictor: Array, frame: Array, position: Array, hidden: Array) -> None:
    for row in numba.prange(len(hidden)):
        _rectified_row(encoder[frame[row]], predictor[position[row]], hidden[row])


@exact
def _rectified_row(encoder: Array, predictor: Array, hidden: Array) -> None:
    for column in range(len(hidden)):
        total = load(encoder[column]) + load(predictor[column])
        store(hidden, column, np.float32(0) if total < 0 else total)


@kernel
def _add_gradient(
    grad: Array, hidden: Array, frame: Array, position: Array, d_encoder: Array, d_predictor: Array
) -> None:
    """Many rows add to one, so the threads share the columns."""
    for block in numba.prange((grad.shape[1] + COLUMNS_PER_THREAD - 1) // COLUMNS_PER_THREAD):
        first = np.int64(block) * COLUMNS_PER_THREAD
        _add_columns(grad, hidden, frame, d_encoder, first)
        _add_columns(grad, hidden, position, d_predictor, first)


@exact
def _add_columns(grad: Array, hidden: Array, places: Array, sums: Array, first: int) -> None:
    end = first + COLUMNS_PER_THREAD
    for row in range(len(grad)):
        own_grad = grad[row][first:end]
        own_hidden = hidden[row][first:end]
        own_sums = sums[places[row]][first:end]
        for column in range(len(own_grad)):
            value = load(own_grad[column])
            own_sums[column] += np.float32(0) if load(own_hidden[column]) <= 0 else value

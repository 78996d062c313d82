"""Rows of labels as one tensor."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def pad_labels(rows: Iterable[Sequence[int]]) -> Tensor:
    """int64 [rows, the longest], with zeros after each row's end."""
    return pad_sequence([torch.tensor(row, dtype=torch.int64) for row in rows], batch_first=True)

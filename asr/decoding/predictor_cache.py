"""Remembers the predictor's results, so that it runs once for each history that it can tell apart."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.decoding.search import SearchModel
from asr.decoding.transfers import Array, take_rows, to_device

CAPACITY = 8192  # rows, past which the cache starts afresh

Predictions = tuple[Tensor, ...]  # for n histories: the predictor's output [n, H], then each part of its state


@torch.inference_mode()
def first_prediction(model: SearchModel) -> Predictions:
    """The prediction for the empty history."""
    blank = torch.tensor([model.vocab_size], device=model.device)
    output, state = model.predict(blank, model.initial_state(1))
    return output, *state


def concatenate(predictions: Sequence[Predictions]) -> Predictions:
    return tuple(torch.cat(parts) for parts in zip(*predictions, strict=True))


class PredictorCache:
    """A table on the model's device with one prediction in each row. A hypothesis holds only the number of its row.

    Rows never change, so hypotheses share them freely. One thread may use a cache at a time.
    """

    def __init__(self, model: SearchModel, example: Predictions) -> None:
        self._model = model
        self._device = model.device
        self._columns = tuple(part[:0] for part in example)
        # A stateless predictor's state is its last few labels, so all histories that end alike can share a row.
        # Reading the states back from a GPU would cost more than it saves.
        has_integer_state = not any(part.is_floating_point() for part in example[1:])
        self._shares_states = has_integer_state and self._device.type == "cpu"
        self._size = 0
        self._row_of_state: dict[tuple[int, ...], int] = {}
        self._row_after_extension: dict[int, int] = {}

    def outputs(self, rows: Array) -> Tensor:
        """The predictor's outputs [n, H] in these rows."""
        return take_rows(self._columns[0], rows)

    def take(self, rows: Array) -> Predictions:
        """A copy of the outputs and states in these rows."""
        return tuple(take_rows(column, rows) for column in self._columns)

    def add(self, predictions: Predictions) -> list[int]:
        """Store `predictions`, and return the row of each."""
        first = self._size
        self._size += predictions[0].shape[0]
        if self._size > self._columns[0].shape[0]:
            self._grow(kept=first, rows=2 * self._size + 256)
        for column, part in zip(self._columns, predictions, strict=True):
            column[first : self._size] = part
        if not self._shares_states:
            return list(range(first, self._size))
        states = torch.cat([part.flatten(1) for part in predictions[1:]], 1).tolist()
        return [self._row_of_state.setdefault(tuple(state), row) for row, state in enumerate(states, first)]

    def extend(self, extensions: list[int]) -> list[int]:
        """The row after each extension, with one call of the predictor for all those that it has not met before.

        An extension is a row that reads a label, written as the one number ``row * vocab_size + label``.
        """
        known = self._row_after_extension
        try:
            return [known[extension] for extension in extensions]
        except KeyError:
            unknown = list(dict.fromkeys(extension for extension in extensions if extension not in known))
        rows, labels = np.divmod(unknown, self._model.vocab_size)
        state = tuple(take_rows(column, rows) for column in self._columns[1:])
        output, state = self._model.predict(to_device(labels, self._device), state)
        known.update(zip(unknown, self.add((output, *state)), strict=True))
        return [known[extension] for extension in extensions]

    def is_full(self, rows_in_use: int) -> bool:
        return self._size > max(CAPACITY, 4 * rows_in_use)

    def keep_only(self, rows: Array) -> list[int]:
        """Forget all other rows, and return the new numbers of these."""
        kept = self.take(rows)
        self._size = 0
        self._row_of_state.clear()
        self._row_after_extension.clear()
        return self.add(kept)

    def _grow(self, kept: int, rows: int) -> None:
        grown = tuple(column.new_empty(rows, *column.shape[1:]) for column in self._columns)
        for new, old in zip(grown, self._columns, strict=True):
            new[:kept] = old[:kept]
        self._columns = grown

"""The predictor runs once for each history that it can tell apart."""

import numpy as np
import torch
from torch import Tensor

from asr.decoding.search import SearchModel

CAPACITY = 8192  # rows, past which it starts afresh

Predictions = tuple[Tensor, ...]  # the predictor's output [n, H], then each part of its state


class PredictorTable:
    """One row for each known prediction. Rows never change, so hypotheses share them freely.

    Equal integer states share a row, so a stateless predictor serves all histories that end alike.
    """

    def __init__(self, model: SearchModel) -> None:
        self._model = model
        with torch.inference_mode():
            blank = torch.tensor([model.vocab_size], device=model.device)
            output, state = model.predict(blank, model.initial_state(1))
        self.start: Predictions = output, *state
        self.columns = tuple(part[:0] for part in self.start)
        self._shares = not any(part.is_floating_point() for part in state)
        self._size = 0
        self._by_state: dict[tuple[int, ...], int] = {}
        self._by_step: dict[int, int] = {}

    def is_full(self, needed: int) -> bool:
        return self._size > max(CAPACITY, 4 * needed)

    def clear(self) -> None:
        self._size, self._by_state, self._by_step = 0, {}, {}

    def take(self, rows: Tensor) -> Predictions:
        rows = rows.to(self._model.device)
        return tuple(column.index_select(0, rows) for column in self.columns)

    def add(self, predictions: Predictions) -> list[int]:
        first, self._size = self._size, self._size + predictions[0].shape[0]
        if self._size > self.columns[0].shape[0]:
            spare = (column.new_empty(2 * self._size - first + 256, *column.shape[1:]) for column in self.columns)
            self.columns = tuple(torch.cat([c[:first], more]) for c, more in zip(self.columns, spare, strict=True))
        for column, part in zip(self.columns, predictions, strict=True):
            column[first : self._size] = part
        if not self._shares:
            return list(range(first, self._size))
        states = torch.cat([part.flatten(1) for part in predictions[1:]], 1).tolist()
        return [self._by_state.setdefault(tuple(state), row) for row, state in enumerate(states, first)]

    def extend(self, steps: list[int]) -> list[int]:
        """The row after each step, ``row * vocab_size + label``, with one predictor call for all that are new."""
        known = self._by_step
        if new := list(dict.fromkeys(step for step in steps if step not in known)):
            pairs = torch.from_numpy(np.array(np.divmod(new, self._model.vocab_size))).to(self._model.device)
            rows, labels = pairs.unbind()
            output, state = self._model.predict(labels, tuple(c.index_select(0, rows) for c in self.columns[1:]))
            known.update(zip(new, self.add((output, *state)), strict=True))
        return [known[step] for step in steps]

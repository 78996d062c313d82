"""The two interfaces of this package: what a search needs from a model, and what a caller gets from a search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.records import Hypothesis
from asr.core.topology import Topology
from asr.decoding.fusion import Fusion

State = tuple[Tensor, ...]
Stream = TypeVar("Stream")

MAX_SYMBOLS_LIMIT = 100
BEAM_LIMIT = 1_000


class SearchModel(Protocol):
    """PyTorch and ONNX Runtime both provide this. The blank, `vocab_size`, is also the first token read."""

    vocab_size: int
    topology: Topology

    @property
    def device(self) -> torch.device: ...

    def initial_state(self, batch: int) -> State:
        """A flat tuple of batch-first tensors. If all are integers, equal states must come with equal outputs."""

    def predict(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read `tokens` [n]. Returns the output projected for the joint, [n, H], and a new state."""

    def join(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        """Logits [n, C] for pairs of projected vectors, each [n, H]."""


class Search(ABC, Generic[Stream]):
    """A stream is the state of one utterance. Any streams can advance together, by chunks of any length.

    Threads may share a search, as long as each stream is used by one thread at a time.
    """

    reads_ctc = False  # whether its frames are the CTC head's logits
    merge = "none: one alignment"  # how a result's score was summed
    width = 1  # the most results that a stream can have

    @abstractmethod
    def start(self, fusion: Fusion | None = None) -> Stream:
        """A new stream. `fusion` replaces a beam search's own scorers for this stream."""

    @abstractmethod
    def advance(self, streams: Sequence[Stream], chunks: Sequence[Tensor]) -> None:
        """Consume the next encoder frames of each stream, [frames, H]."""

    @abstractmethod
    def results(self, stream: Stream) -> list[Hypothesis]:
        """The hypotheses if the utterance ended here, best first. The stream can go on afterwards."""

    def decode(self, utterances: Sequence[Tensor], nbest: int | None = None) -> list[list[Hypothesis]]:
        """The `nbest` best hypotheses, or all that the beam holds, for each utterance's frames [frames, H]."""
        streams = [self.start() for _ in utterances]
        if streams:
            self.advance(streams, utterances)
        return [self.results(stream)[:nbest] for stream in streams]


def check_range(name: str, value: int, limit: int) -> int:
    if not (isinstance(value, int) and 1 <= value <= limit):
        raise InputError(f"decoder.{name} must be a whole number from 1 to {limit:,}, got {value}")
    return value

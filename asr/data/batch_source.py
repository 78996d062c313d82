"""What training asks of its data."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

from asr.data.loading import Batch

Order = TypeVar("Order")


class Share(NamedTuple):
    """One process's place in a job."""

    rank: int
    ranks: int
    accumulate: int  # the batches that each rank takes for one optimiser step

    @property
    def slots(self) -> int:
        """The device batches in one step, over all ranks."""
        return self.ranks * self.accumulate


class BatchSource(Protocol[Order]):
    """An epoch is a sequence of positions. What lies at each must depend on nothing but the seed, epoch and position.

    That is what lets a run resume from two numbers, on any number of ranks and loader workers.
    """

    def epoch_length(self, epoch: int) -> int:
        """The positions in `epoch`."""

    def positions_per_step(self, slots: int) -> int:
        """How many positions an optimiser step of `slots` device batches consumes."""

    def orders(self, epoch: int, position: int, share: Share) -> Iterator[Order]:
        """A small description of each of one rank's batches from `position` on: `share.accumulate` for every step."""

    def reader(self) -> "OrderReader[Order]":
        """What each loader worker gets a copy of."""


Given = TypeVar("Given", contravariant=True)


class OrderReader(Protocol[Given]):
    def __getitem__(self, order: Given, /) -> Batch:
        """Read and augment the audio of one batch."""

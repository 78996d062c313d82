"""An epoch's batches, as a pure function of the corpus, the seed and the epoch.

Every process computes the same plan and takes its own share. Resuming needs only the number of batches
consumed, whatever the number of processes or loader workers was.

A batch of the plan is either one device's, or a whole optimiser step's, which the devices then split among them. In
the second case every step has the same utterances on any number of devices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr.core.records import Utterance

DEMANDING_BATCHES = 3  # at most this many lead the first epoch: one for each way in which memory grows
JITTER = 0.05  # lengths within about this ratio of one another mix freely into batches


@dataclass(frozen=True)
class Batching:
    """A batch holds at most `seconds` of audio and `tokens` labels, padding included, or one utterance."""

    seconds: float
    tokens: float
    speeds: Sequence[float]
    seed: int
    whole_steps: bool = False  # whether a batch is all that one optimiser step sees

    def batches_per_step(self, slots: int) -> int:
        """How many batches a step consumes, when the ranks and accumulated batches make `slots` in all."""
        return 1 if self.whole_steps else slots


class BatchOrder(NamedTuple):
    """All that a loader worker needs to build one batch."""

    utterances: list[Utterance]
    speeds: list[float]
    seed: int  # for augmentation and dropout
    weight: float  # multiplies the batch's summed loss; 0 for a filler


class EpochPlan:
    def __init__(
        self,
        utterances: Sequence[Utterance],
        durations: NDArray[np.float64],
        tokens: NDArray[np.int64],
        batching: Batching,
        epoch: int,
    ) -> None:
        self._utterances = utterances
        self._tokens = tokens
        self._batching = batching
        self._key = batching.seed, epoch
        rng = np.random.default_rng(self._key)
        self._speeds = rng.choice(batching.speeds, len(durations))
        seconds = durations / self._speeds
        order = np.argsort(seconds * rng.uniform(1 - JITTER, 1 + JITTER, len(seconds)), kind="stable")
        batches = np.split(order, list(_boundaries(seconds[order].tolist(), tokens[order].tolist(), batching)))
        self.batches = [batches[index] for index in rng.permutation(len(batches))]
        if epoch == 0:  # a run that will not fit in memory should fail in its first steps
            self.batches = _most_demanding_first(self.batches, seconds, tokens)

    def most_tokens(self) -> int:
        """The labels of the batch that has most, padding included."""
        return max(len(batch) * int(self._tokens[batch].max()) for batch in self.batches)

    def orders(self, consumed: int, rank: int, ranks: int, accumulate: int) -> Iterator[BatchOrder]:
        """One rank's batches after the first `consumed`, `accumulate` for each step.

        Once the ranks and accumulated batches are averaged, the loss is a mean over the step's labels, counting
        one more for each utterance. A slot for which a step has nothing left gets a filler of weight 0.
        """
        slots = ranks * accumulate
        taken = self._batching.batches_per_step(slots)
        for first in range(consumed, len(self.batches), taken):
            parts = self.batches[first : first + taken]
            if self._batching.whole_steps:
                parts = [parts[0][slot::slots] for slot in range(min(slots, len(parts[0])))]
            weight = slots / sum(int(self._tokens[part].sum()) + len(part) for part in parts)
            for slot in range(rank, slots, ranks):
                is_filler = slot >= len(parts)
                part = parts[0][:1] if is_filler else parts[slot]
                place = (first, slot) if self._batching.whole_steps else (first + slot,)
                yield BatchOrder(
                    utterances=[self._utterances[index] for index in part],
                    speeds=self._speeds[part].tolist(),
                    seed=int(np.random.SeedSequence([*self._key, *place]).generate_state(1)[0]),
                    weight=0.0 if is_filler else weight,
                )


def _most_demanding_first(batches: list[np.ndarray], seconds: np.ndarray, tokens: np.ndarray) -> list[np.ndarray]:
    """Those with the largest lattice, attention and activations, and then the others in their order."""
    clips = np.array([len(batch) for batch in batches])
    longest = np.array([seconds[batch].max() for batch in batches])
    labels = np.array([tokens[batch].max() + 1 for batch in batches])
    costs = clips * longest * labels, clips * longest * longest, clips * longest
    worst = sorted({int(np.argmax(cost)) for cost in costs})
    return [batches[index] for index in worst] + [batch for index, batch in enumerate(batches) if index not in worst]


def _boundaries(seconds: list[float], tokens: list[int], batching: Batching) -> Iterator[int]:
    size = 0
    longest = 0.0
    most = 0
    for index, (length, count) in enumerate(zip(seconds, tokens, strict=True)):
        size = size + 1
        longest = max(longest, length)
        most = max(most, count)
        if size > 1 and (size * longest > batching.seconds or size * most > batching.tokens):
            yield index
            size = 1
            longest = length
            most = count

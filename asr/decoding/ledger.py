"""What fusion knows of each node in a batch's tree of tokens, and how beam search asks the scorers.

`Batch.record_labels` numbers new nodes in the order of `Batch.writers`, so a ledger keeps in step by appending.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from asr.decoding.fusion import ArrayScorer, Fused, Fusion
from asr.decoding.transfers import Array

STRICT_MARGIN = 10.0  # nats; a strict LM is not asked about a label that is so far behind the best hypothesis


class Bonuses(NamedTuple):
    """What fusion says of each label in a shortlist, [n, K]."""

    gains: Array  # added to the hypothesis's score
    promises: Array  # its new promise
    futures: Array  # a number for all that its later gains depend on, or 0 if it may not be recombined


class Questions(NamedTuple):
    """One step's n due hypotheses, and the labels that may follow each."""

    streams: Array  # [n]
    nodes: Array  # [n]
    heard: Array  # [n]
    labels: Array  # [n, K]; a negative one is a gap
    ilm: Array  # [n, K]: the internal LM's weighted term


class ListLedger:
    """For any scorers, which may differ from stream to stream. They are asked about one label at a time."""

    margin = np.inf

    def __init__(self, fusions: Sequence[Fusion], roots: list[Fused]) -> None:
        self._fusions = fusions
        self._fused = roots

    def at(self, nodes: list[int]) -> list[Fused]:
        return [self._fused[node] for node in nodes]

    def ask(self, questions: Questions) -> Bonuses:
        fusions = [self._fusions[stream] for stream in questions.streams.tolist()]
        states = [fused.states for fused in self.at(questions.nodes.tolist())]
        heard = questions.heard.tolist()
        rows, columns = np.nonzero(questions.labels >= 0)
        pairs = zip(rows.tolist(), questions.labels[rows, columns].tolist(), strict=True)
        steps = [fusions[row].step(states[row], label, heard[row]) for row, label in pairs]

        shape = questions.labels.shape
        bonuses = Bonuses(questions.ilm.copy(), np.zeros(shape), np.zeros(shape, np.int64))
        bonuses.gains[rows, columns] += [step.gain for step in steps]
        bonuses.promises[rows, columns] = [step.promise for step in steps]
        return bonuses

    def extend(self, questions: Questions, choices: Array) -> None:
        """Add a node for each label that survived. `choices` are their places in the flattened `questions.labels`."""
        rows = choices // questions.labels.shape[1]
        columns = [
            questions.streams[rows],
            questions.nodes[rows],
            questions.labels.take(choices),
            questions.heard[rows],
            questions.ilm.take(choices),
        ]
        for stream, parent, label, heard, ilm in zip(*(column.tolist() for column in columns), strict=True):
            self._fused.append(self._fusions[stream].extend(self._fused[parent], label, heard, ilm))


class ArrayLedger:
    """The same for one `ArrayScorer` that all streams share. A step makes no Python objects."""

    def __init__(self, fusion: Fusion, scorer: ArrayScorer, weight: float, roots: list[Fused]) -> None:
        self.margin = STRICT_MARGIN if scorer.is_strict else np.inf
        self._scorer = scorer
        self._weight = weight
        self._length_bonus = fusion.length_bonus
        self._count = len(roots)
        self._states = scorer.pack([fused.states[0] for fused in roots])
        self._sums = np.array([(fused.totals[0], fused.ilm, fused.length) for fused in roots])

    def at(self, nodes: list[int]) -> list[Fused]:
        states = self._scorer.unpack(self._states.take(nodes))
        return [
            Fused((state,), (total,), ilm=ilm, length=length)
            for state, (total, ilm, length) in zip(states, self._sums[nodes].tolist(), strict=True)
        ]

    def ask(self, questions: Questions) -> Bonuses:
        states = self._states.take(questions.nodes)
        gains, self._next_states, futures = self._scorer.step_all(states, questions.labels, questions.heard)
        self._shares = self._weight * gains
        return Bonuses(self._shares + self._length_bonus + questions.ilm, np.zeros(gains.shape), futures)

    def extend(self, questions: Questions, choices: Array) -> None:
        new = slice(self._count, self._count + len(choices))
        self._count = new.stop
        if new.stop > len(self._states):
            self._states = np.resize(self._states, 2 * new.stop)
            self._sums = np.resize(self._sums, (2 * new.stop, 3))
        self._states[new] = self._next_states.take(choices)
        sums = self._sums.take(questions.nodes[choices // questions.labels.shape[1]], axis=0)
        sums[:, 0] += self._shares.take(choices)
        sums[:, 1] += questions.ilm.take(choices)
        sums[:, 2] += self._length_bonus
        self._sums[new] = sums


def open_ledger(fusions: Sequence[Fusion], roots: list[Fused]) -> ListLedger | ArrayLedger:
    """For streams with these fusions, whose hypotheses so far are `roots`."""
    first = fusions[0]
    if len(first.scorers) == 1 and all(fusion is first for fusion in fusions):
        ((scorer, weight),) = first.scorers.values()
        if getattr(scorer, "takes_arrays", False):
            return ArrayLedger(first, cast(ArrayScorer, scorer), weight, roots)
    return ListLedger(fusions, roots)

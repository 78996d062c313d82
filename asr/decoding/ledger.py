"""What fusion knows of each node in a batch's tree of tokens, and how beam search asks the scorers.

`Batch.record_labels` numbers new nodes in the order of `Batch.writers`, so a ledger keeps in step by appending.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from asr.decoding.fusion import Answers, ArrayScorer, Fused, Fusion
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
    """The same for `ArrayScorer`s, of the same kinds and weights in all streams. No label makes a Python object."""

    def __init__(self, fusions: Sequence[Fusion], roots: list[Fused]) -> None:
        first = fusions[0]
        self._columns = [
            _Column([fusion.scorers[name][0] for fusion in fusions], [fused.states[place] for fused in roots])
            for place, name in enumerate(first.scorers)
        ]
        self._weights = [weight for _, weight in first.scorers.values()]
        self._length_bonus = first.length_bonus
        self._is_strict = all(column.scorers[0].is_strict for column in self._columns)
        self.margin = STRICT_MARGIN if self._is_strict else np.inf
        self._count = len(roots)
        self._sums = np.array([(*fused.totals, fused.ilm, fused.length) for fused in roots])

    def at(self, nodes: list[int]) -> list[Fused]:
        states = zip(*(column.scorers[0].unpack(column.states.take(nodes)) for column in self._columns), strict=True)
        return [
            Fused(own, tuple(totals), ilm=ilm, length=length)
            for own, (*totals, ilm, length) in zip(states, self._sums[nodes].tolist(), strict=True)
        ]

    def ask(self, questions: Questions) -> Bonuses:
        self._answers = [column.ask(questions) for column in self._columns]
        shape = questions.labels.shape
        futures = self._answers[0].futures if self._is_strict else np.zeros(shape, np.int64)
        bonuses = Bonuses(questions.ilm + self._length_bonus, np.zeros(shape), futures)
        for answers, weight in zip(self._answers, self._weights, strict=True):
            bonuses.gains[:] += weight * answers.gains
            bonuses.promises[:] += weight * answers.promises
        return bonuses

    def extend(self, questions: Questions, choices: Array) -> None:
        new = slice(self._count, self._count + len(choices))
        self._count = new.stop
        if new.stop > len(self._sums):
            self._sums = np.resize(self._sums, (2 * new.stop, self._sums.shape[1]))
            for column in self._columns:
                column.states = np.resize(column.states, 2 * new.stop)
        sums = self._sums.take(questions.nodes[choices // questions.labels.shape[1]], axis=0)
        for place, (column, answers) in enumerate(zip(self._columns, self._answers, strict=True)):
            column.states[new] = answers.states.take(choices)
            sums[:, place] += self._weights[place] * answers.gains.take(choices)
        sums[:, -2] += questions.ilm.take(choices)
        sums[:, -1] += self._length_bonus
        self._sums[new] = sums


class _Column:
    """One kind of scorer: each stream's own, and its state at every node."""

    def __init__(self, scorers: list[Any], roots: list[Any]) -> None:
        self.scorers: list[ArrayScorer] = scorers
        self.states = self.scorers[0].pack(roots)
        self._is_shared = all(scorer is scorers[0] for scorer in scorers)

    def ask(self, questions: Questions) -> Answers:
        shape = questions.labels.shape
        states = self.states.take(questions.nodes)
        answers = Answers(np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64), np.empty(shape, states.dtype))
        if self._is_shared:
            self.scorers[0].step_all(states, questions.labels, questions.heard, answers)
            return answers
        streams, firsts = np.unique(questions.streams, return_index=True)  # a stream's rows lie together
        for stream, bounds in zip(streams.tolist(), pairwise([*firsts.tolist(), len(states)]), strict=True):
            rows = slice(*bounds)
            own = Answers(*[part[rows] for part in answers])
            self.scorers[stream].step_all(states[rows], questions.labels[rows], questions.heard[rows], own)
        return answers


def open_ledger(fusions: Sequence[Fusion], roots: list[Fused]) -> ListLedger | ArrayLedger:
    """For streams with these fusions, whose hypotheses so far are `roots`."""
    scorers = [scorer for fusion in fusions for scorer, _ in fusion.scorers.values()]
    takes_arrays = all(getattr(scorer, "takes_arrays", False) for scorer in scorers)
    if scorers and takes_arrays and len(set(map(_layout, fusions))) == 1:
        return ArrayLedger(fusions, roots)
    return ListLedger(fusions, roots)


def ask_once(fusion: Fusion, hypotheses: list[Fused], labels: list[int], heard: bool) -> Bonuses:
    """For each of `labels` after each hypothesis, in a search that keeps no ledger."""
    count = len(hypotheses)
    nothing = np.zeros((count, len(labels)))
    if not fusion.scores_labels:
        return Bonuses(nothing, nothing, nothing)
    questions = Questions(
        streams=np.zeros(count, np.int64),
        nodes=np.arange(count),
        heard=np.full(count, heard),
        labels=np.tile(labels, (count, 1)),
        ilm=nothing,
    )
    return open_ledger([fusion], hypotheses).ask(questions)


def _layout(fusion: Fusion) -> tuple[Any, ...]:
    kinds = [(name, type(scorer), weight) for name, (scorer, weight) in fusion.scorers.items()]
    return fusion.length_bonus, *kinds

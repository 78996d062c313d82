"""What a beam search adds to the model's own score: an LM, hotwords, and plain bonuses and penalties."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Protocol

from asr.core.records import Scores
from asr.decoding.transfers import Array

# Scorers judge the model's SHORTLIST likeliest labels, apart from those that it all but rules out.
SHORTLIST = 32
LEAST_LOG_PROB = -14.0
REMEMBERED_STEPS = 1 << 16

States = tuple[Hashable, ...]  # one for each scorer


class Scorer(Protocol):
    """Scores a sequence one label at a time, in nats before its weight. Its states are immutable."""

    start: Any

    def step(self, state: Any, label: int, heard: bool) -> tuple[float, Any]:
        """What `label` gains for good, and the next state. `heard` says whether the model hears speech there."""

    def promise(self, state: Any) -> float:
        """The credit for a word or phrase in progress. It keeps a hypothesis in the beam, and is no part of a score."""

    def finish(self, state: Any) -> float:
        """What is gained if the sequence ends here."""


class Answers(NamedTuple):
    """One scorer's answers for each label of a shortlist, [n, K], before its weight."""

    gains: Array
    promises: Array
    futures: Array  # as in `ledger.Bonuses`
    states: Array


class ArrayScorer(Scorer, Protocol):
    """A scorer that can also answer for a whole beam at once, which is far quicker."""

    takes_arrays: bool  # whether it can for this model
    is_strict: bool  # whether search may recombine hypotheses, and pass over labels that are far behind

    def pack(self, states: list[Any]) -> Array:
        """States as an array of records."""

    def unpack(self, states: Array) -> list[Any]: ...

    def step_all(self, states: Array, labels: Array, heard: Array, answers: Answers) -> None:
        """`step` from each of n states, for each label [n, K] that is not negative. It fills `answers`, whose numbers
        start as zeros."""


class Step(NamedTuple):
    """All scorers' answer to one label, with their weights applied."""

    gain: float  # the sum of `shares`, and the length bonus
    promise: float
    shares: tuple[float, ...]  # each scorer's gain
    states: States


class Fused(NamedTuple):
    """What fusion knows of one hypothesis."""

    states: States
    totals: tuple[float, ...]  # each scorer's weighted gains so far
    ilm: float = 0.0
    length: float = 0.0


@dataclass(frozen=True)
class Fusion:
    """`scorers` holds each scorer with its weight, under the name of its field in `Scores`."""

    scorers: Mapping[str, tuple[Scorer, float]] = field(default_factory=dict)
    ilm_weight: float = 0.0
    blank_penalty: float = 0.0
    length_bonus: float = 0.0

    @cached_property
    def start(self) -> Fused:
        states = tuple(scorer.start for scorer, _ in self.scorers.values())
        return Fused(states, totals=(0.0,) * len(states))

    @property
    def scores_labels(self) -> bool:
        return bool(self.scorers or self.ilm_weight or self.length_bonus)

    @cached_property
    def step(self) -> Callable[[States, int, bool], Step]:
        """``step(states, label, heard)``. A search asks the same on frame after frame, so answers are remembered."""
        return lru_cache(REMEMBERED_STEPS)(partial(_step, list(self.scorers.values()), self.length_bonus))

    def extend(self, fused: Fused, label: int, heard: bool, ilm: float = 0.0) -> Fused:
        """A hypothesis after one more label, for which the internal LM's weighted term is `ilm`."""
        step = self.step(fused.states, label, heard)
        totals = tuple(total + share for total, share in zip(fused.totals, step.shares, strict=True))
        return Fused(step.states, totals, ilm=fused.ilm + ilm, length=fused.length + self.length_bonus)

    def final_scores(self, fused: Fused, score: float, model: float) -> Scores:
        """The parts of a hypothesis that ends here. Search has given it `score` with fusion, and `model` without."""
        parts = dict(zip(self.scorers, fused.totals, strict=True))
        parts["ilm"] = fused.ilm
        parts["length"] = fused.length
        if self.blank_penalty:  # merged alignments differ in their blanks, so this part is whatever is left over
            parts["blank"] = score - model - sum(parts.values())
        for (name, (scorer, weight)), state in zip(self.scorers.items(), fused.states, strict=True):
            parts[name] += weight * scorer.finish(state)
        return Scores(model, **parts)


def _step(scorers: list[tuple[Scorer, float]], length_bonus: float, states: States, label: int, heard: bool) -> Step:
    shares = []
    next_states = []
    promise = 0.0
    for (scorer, weight), state in zip(scorers, states, strict=True):
        gain, next_state = scorer.step(state, label, heard)
        shares.append(weight * gain)
        next_states.append(next_state)
        promise += weight * scorer.promise(next_state)
    return Step(sum(shares) + length_bonus, promise, tuple(shares), tuple(next_states))

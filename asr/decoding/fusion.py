"""What a beam search adds to the model's own score."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

from asr.core.records import Scores

SHORTLIST = 32  # of the model's likeliest labels, which the scorers then judge
REMEMBERED = 1 << 16


class Scorer(Protocol):
    """Scores a sequence one label at a time. States are immutable."""

    start: Any

    def step(self, state: Any, label: int) -> tuple[float, Any]: ...

    def finish(self, state: Any) -> float: ...


class Fused(NamedTuple):
    """One hypothesis's state and weighted score in each scorer, and its two other parts."""

    states: tuple[Hashable, ...]
    totals: tuple[float, ...]
    ilm: float = 0.0
    length: float = 0.0


@dataclass(frozen=True)
class Fusion:
    scorers: Mapping[str, tuple[Scorer, float]] = field(default_factory=dict)  # by field of `Scores`, with weights
    ilm_weight: float = 0.0
    blank_penalty: float = 0.0
    length_bonus: float = 0.0

    @cached_property
    def start(self) -> Fused:
        return Fused(tuple(scorer.start for scorer, _ in self.scorers.values()), (0.0,) * len(self.scorers))

    @property
    def scores_labels(self) -> bool:
        return bool(self.scorers or self.ilm_weight or self.length_bonus)

    @cached_property
    def step(self) -> Any:
        """(states, label) to the whole bonus, each scorer's share and the next states."""
        scorers, length_bonus = list(self.scorers.values()), self.length_bonus

        @lru_cache(REMEMBERED)
        def step(states: tuple[Hashable, ...], label: int) -> tuple[float, list[float], tuple[Hashable, ...]]:
            steps = [scorer.step(state, label) for (scorer, _), state in zip(scorers, states, strict=True)]
            shares = [weight * gain for (_, weight), (gain, _) in zip(scorers, steps, strict=True)]
            return sum(shares) + length_bonus, shares, tuple(state for _, state in steps)

        return step

    def extend(self, fused: Fused, label: int, ilm: float = 0.0) -> Fused:
        _, shares, states = self.step(fused.states, label)
        totals = tuple(total + share for total, share in zip(fused.totals, shares, strict=True))
        return Fused(states, totals, fused.ilm + ilm, fused.length + self.length_bonus)

    def scores(self, fused: Fused, score: float, model: float) -> Scores:
        """The parts of a hypothesis that ends here. `score` is what search has given it so far."""
        parts = dict(zip(self.scorers, fused.totals, strict=True)) | {"ilm": fused.ilm, "length": fused.length}
        parts["blank"] = score - model - sum(parts.values()) if self.blank_penalty else 0.0
        for (name, (scorer, weight)), state in zip(self.scorers.items(), fused.states, strict=True):
            parts[name] += weight * scorer.finish(state)
        return Scores(model, **parts)

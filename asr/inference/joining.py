"""From the hypotheses of an input's windows to its one transcript."""

from collections.abc import Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import chain

from asr.core.records import Scores, Transcript, Word


class Joiner:
    """Keeps the `nbest` likeliest choices of one result from each window so far."""

    def __init__(self, nbest: int) -> None:
        self.nbest = nbest
        self.choices: list[tuple[Scores, tuple[Sequence[Word], ...]]] = [(Scores(), ())]

    def add(self, results: Sequence[tuple[Scores, Sequence[Word]]]) -> None:
        longer = (
            (Scores(*map(sum, zip(before, scores, strict=True))), (*parts, words))
            for before, parts in self.choices
            for scores, words in results
        )
        self.choices = nlargest(self.nbest, longer, key=lambda choice: choice[0].total)

    def transcript(self, seconds: float, merge: str) -> Transcript:
        distinct: dict[str, Transcript] = {}
        for scores, parts in self.choices:
            words = tuple(chain(*parts))
            text = " ".join(word.word for word in words)
            distinct.setdefault(text, Transcript(text, words, seconds, scores, merge))
        nbest = tuple(distinct.values())
        return replace(nbest[0], nbest=nbest) if self.nbest > 1 else nbest[0]

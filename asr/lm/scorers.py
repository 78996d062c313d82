"""An n-gram model as a scorer for fusion.

A log-probability is negative, so added as it is, it would reward the hypothesis that says least. It would also count
twice how common each word is, which the recogniser has learnt too. So a word earns only what its context adds,
``log P(word | history) - log P(word)``, and a little for each character because the LM knows it.

A word earns nothing if that sum is negative, if the LM does not know the word, or if the model did not hear its start.
So saying nothing never gains from an LM, and an unknown word costs only what a known one would have earned.

That rule is safe for any model and LM. A model that misspells gains more from the *strict* rule, under which a word can
lose: it gets ``log P(word | history) - log P(word) / 2`` and a bonus for each letter, which about cancel on average. An
unknown word gets a penalty in their place. `words.py` has the constants.
"""

from pathlib import Path
from typing import NamedTuple

from asr.core.errors import InputError
from asr.lm.ngram import NGram
from asr.lm.tables import EMPTY
from asr.lm.words import PER_CHARACTER, WordScorer, strict_gain, unknown_gain
from asr.text.tokenizer import WORD_START, Tokenizer


class PieceState(NamedTuple):
    history: int
    total: float = 0.0  # of the word in progress; it may be negative
    heard: bool | None = None  # whether its first letter was, or None before that letter

    @property
    def earned(self) -> float:
        return max(self.total, 0.0) if self.heard else 0.0


class PieceScorer:
    """For an LM over the model's own pieces. After each piece, the word so far has been paid as if it were whole.

    The strict rule scores each piece as it would a word.
    """

    def __init__(self, model: NGram, tokenizer: Tokenizer, strict: bool) -> None:
        self.is_strict = strict
        self.model = model
        self.tokenizer = tokenizer
        self.start = PieceState(model.start)

    def step(self, state: PieceState, label: int, heard: bool) -> tuple[float, PieceState]:
        tokenizer = self.tokenizer
        piece = tokenizer.pieces[label]
        if tokenizer.starts_word[label]:
            state = PieceState(state.history)
        elif not (tokenizer.is_spoken[label] or self.model.knows(piece)):
            return 0.0, state  # punctuation, which this LM's text did not have

        log_prob, history = self.model.score(state.history, piece)
        unigram_log_prob, _ = self.model.score(EMPTY, piece)
        characters = 1 if label in tokenizer.byte_labels else len(piece)
        if self.is_strict:
            letters = characters - piece.count(WORD_START)
            is_known = self.model.knows(piece)
            gain = strict_gain(log_prob, unigram_log_prob, letters) if is_known else unknown_gain(letters)
            return gain, PieceState(history)

        lift = log_prob - unigram_log_prob
        total = state.total + lift + (PER_CHARACTER * characters if self.model.knows(piece) else 0.0)
        is_first_letter = state.heard is None and tokenizer.is_spoken[label]
        after = PieceState(history, total, heard if is_first_letter else state.heard)
        return after.earned - state.earned, after

    def promise(self, state: PieceState) -> float:
        return 0.0

    def finish(self, state: PieceState) -> float:
        return 0.0


def load_scorer(path: Path, tokenizer: Tokenizer, strict: bool = False) -> PieceScorer | WordScorer:
    """The scorer for an ARPA file, by whether its units are words or pieces."""
    model = NGram(path)
    if not any(unit.startswith(WORD_START) for unit in model.vocabulary):
        return WordScorer(model, tokenizer, strict)
    if foreign := set(model.vocabulary) - set(tokenizer.pieces):
        raise InputError(f"{path} is over the pieces of another tokenizer: this model has no '{min(foreign)}'")
    return PieceScorer(model, tokenizer, strict)

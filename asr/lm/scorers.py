"""An n-gram model as a scorer for fusion.

A log-probability is negative, so added as it is, it would reward the hypothesis that says least. It would also count
twice how common each word is, which the recogniser has learnt too. So a word earns only what its context adds,
``log P(word | history) - log P(word)``, and a little for each character because the LM knows it.

A word earns nothing if that sum is negative, if the LM does not know the word, or if the model did not hear its start.
So saying nothing never gains from an LM, and an unknown word costs only what a known one would have earned.
"""

from pathlib import Path
from typing import NamedTuple

from asr.core.errors import InputError
from asr.lm.ngram import History, NGram
from asr.lm.spelling import Speller
from asr.text.tokenizer import WORD_START, Tokenizer, case_fitting

PER_CHARACTER = 0.25  # nats; the space before a word counts too


class WordState(NamedTuple):
    history: History  # the words before this one
    word: str = ""  # so far
    heard: bool = False  # whether its first letter was
    pending: bytes = b""  # of a character


class WordScorer:
    """For an LM over words. While a word can still become a known one, its characters are paid in advance."""

    def __init__(self, model: NGram, tokenizer: Tokenizer) -> None:
        alphabet = "".join(set("".join(model.vocabulary)))
        self.model = model
        self.start = WordState(model.start)
        self.speller = Speller(tokenizer, case_fitting(alphabet), alphabet)
        if not any(map(self.speller.can_write, alphabet)):
            raise InputError("the LM's words share no letter with the model's vocabulary")
        self.prefixes = {word[:end] for word in model.vocabulary for end in range(1, len(word) + 1)}

    def step(self, state: WordState, label: int, heard: bool) -> tuple[float, WordState]:
        text, pending = self.speller.read(state.pending, label)
        gain = -self._advance(state)
        for index, letters in enumerate(text.split(" ")):
            if index and state.word:  # a space has ended it
                earned, state = self._end_word(state)
                gain += earned
            if letters:
                state = WordState(state.history, state.word + letters, state.heard if state.word else heard)
        return gain + self._advance(state), WordState(state.history, state.word, state.heard, pending)

    def promise(self, state: WordState) -> float:
        return 0.0

    def finish(self, state: WordState) -> float:
        return self._end_word(state)[0] - self._advance(state)

    def _advance(self, state: WordState) -> float:
        return PER_CHARACTER * (len(state.word) + 1) if state.heard and state.word in self.prefixes else 0.0

    def _end_word(self, state: WordState) -> tuple[float, WordState]:
        """What the word earns in all, and the state before the next one."""
        lift, history = self.model.lift(state.history, state.word)
        can_earn = state.heard and self.model.knows(state.word)
        earned = max(lift + PER_CHARACTER * (len(state.word) + 1), 0.0) if can_earn else 0.0
        return earned, WordState(history)


class PieceState(NamedTuple):
    history: History
    total: float = 0.0  # of the word in progress; it may be negative
    heard: bool | None = None  # whether its first letter was, or None before that letter

    @property
    def earned(self) -> float:
        return max(self.total, 0.0) if self.heard else 0.0


class PieceScorer:
    """For an LM over the model's own pieces. After each piece, the word so far has been paid as if it were whole."""

    def __init__(self, model: NGram, tokenizer: Tokenizer) -> None:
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

        lift, history = self.model.lift(state.history, piece)
        characters = 1 if label in tokenizer.byte_labels else len(piece)
        total = state.total + lift + (PER_CHARACTER * characters if self.model.knows(piece) else 0.0)
        is_first_letter = state.heard is None and tokenizer.is_spoken[label]
        after = PieceState(history, total, heard if is_first_letter else state.heard)
        return after.earned - state.earned, after

    def promise(self, state: PieceState) -> float:
        return 0.0

    def finish(self, state: PieceState) -> float:
        return 0.0


def load_scorer(path: Path, tokenizer: Tokenizer) -> PieceScorer | WordScorer:
    """The scorer for an ARPA file, by whether its units are words or pieces."""
    model = NGram(path)
    if not any(unit.startswith(WORD_START) for unit in model.vocabulary):
        return WordScorer(model, tokenizer)
    if foreign := set(model.vocabulary) - set(tokenizer.pieces):
        raise InputError(f"{path} is over the pieces of another tokenizer: this model has no '{min(foreign)}'")
    return PieceScorer(model, tokenizer)

"""The scorer for an LM over words. It spells each hypothesis through the lexicon, a whole beam in one compiled call.

A word in progress is paid in advance, and the account is settled when it ends. `scorers.py` describes the two rules.
"""

from typing import Any, NamedTuple

import numpy as np

from asr.core.errors import InputError
from asr.core.kernels import helper
from asr.lm.lexicon import ROOT, build_lexicon, child
from asr.lm.ngram import NGram
from asr.lm.spelling import Speller
from asr.lm.tables import FIRST_UNIGRAM, MISSING, UNKNOWN_UNIT, Tables, look_ahead, score
from asr.text.tokenizer import Tokenizer, case_fitting

# The rules' constants, in nats.
PER_CHARACTER = 0.25  # given to a known word; the space before it counts too
STRICT_PER_LETTER = 0.85  # about what a letter of English costs, less the share below
STRICT_UNIGRAM_SHARE = 0.5  # of a word's own frequency, which the recogniser has learnt too
UNKNOWN_WORD, UNKNOWN_PER_LETTER = -5.0, -0.5  # without the second, several words would be run into one

SPACE = ord(" ")

STATE = np.dtype(
    [
        ("history", "i4"),  # the words before this one
        ("node", "i4"),  # this one so far, in the lexicon
        ("letters", "i4"),  # how many it has
        ("heard", "i4"),  # whether its first letter was
        ("advance", "f8"),  # what it has been paid
    ]
)
Record = Any  # one element of an array of STATE; changing its fields changes the array


class Texts(NamedTuple):
    """What each label adds: the codes from starts[label] to before starts[label + 1]."""

    codes: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, texts: list[np.ndarray]) -> "Texts":
        return cls(np.concatenate(texts), np.cumsum([0, *map(len, texts)]))


class WordScorer:
    """A state is the fields of a STATE as a tuple, and then the bytes of a character that is not yet whole."""

    def __init__(self, model: NGram, tokenizer: Tokenizer, strict: bool) -> None:
        alphabet = "".join(set("".join(model.vocabulary)))
        self.speller = Speller(tokenizer, case_fitting(alphabet), alphabet)
        if not any(map(self.speller.can_write, alphabet)):
            raise InputError("the LM's words share no letter with the model's vocabulary")
        self.tables = model.tables
        self.lexicon = build_lexicon(model)
        self.is_strict = strict
        self.texts = Texts.of([np.frombuffer(text.encode(), np.uint8) for text in self.speller.texts])
        self.start = (model.start, ROOT, 0, False, 0.0), b""
        self.takes_arrays = not tokenizer.byte_labels  # their text depends on the labels before

    def step(self, state: Any, label: int, heard: bool) -> tuple[float, Any]:
        fields, pending = state
        text, pending = self.speller.read(pending, label)
        gain, fields = self._spell(fields, text, heard)
        return gain, (fields, pending)

    def promise(self, state: Any) -> float:
        return 0.0

    def finish(self, state: Any) -> float:
        fields, _ = state
        return self._spell(fields, " ", heard=False)[0]

    def _spell(self, fields: Any, text: str, heard: bool) -> tuple[float, Any]:
        return _step_one(self.tables, self.lexicon, self.is_strict, np.array([fields], STATE), text.encode(), heard)

    # These three make it an `ArrayScorer`.

    def pack(self, states: list[Any]) -> np.ndarray:
        return np.array([fields for fields, _ in states], STATE)

    def unpack(self, states: np.ndarray) -> list[Any]:
        return [(fields, b"") for fields in states.tolist()]

    def step_all(self, states: np.ndarray, labels: np.ndarray, heard: np.ndarray, answers: Any) -> None:
        model = self.tables, self.lexicon, self.is_strict
        _step_all(*model, self.texts, states, labels, heard, answers.gains, answers.states, answers.futures)


@helper
def _step_one(
    tables: Tables, lexicon: np.ndarray, strict: bool, states: np.ndarray, text: bytes, heard: bool
) -> tuple[float, tuple[int, int, int, int, float]]:
    state = states[0]
    gain = _spell(tables, lexicon, strict, state, text, heard)
    return gain, (state.history, state.node, state.letters, state.heard, state.advance)


@helper
def _step_all(
    tables: Tables,
    lexicon: np.ndarray,
    strict: bool,
    texts: Texts,
    states: np.ndarray,
    labels: np.ndarray,
    heard: np.ndarray,
    gains: np.ndarray,
    after: np.ndarray,
    futures: np.ndarray,
) -> None:
    """Fills the last three arrays."""
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            label = labels[row, column]
            if label < 0:
                continue
            after[row, column] = states[row]
            state = after[row, column]
            text = texts.codes[texts.starts[label] : texts.starts[label + 1]]
            gains[row, column] = _spell(tables, lexicon, strict, state, text, heard[row])
            if strict:
                futures[row, column] = (state.history << 32) + state.node - MISSING + 1  # never 0


@helper
def _spell(tables: Tables, lexicon: np.ndarray, strict: bool, state: Record, text: Any, heard: bool) -> float:
    """Move `state` on by the bytes of `text`. Returns what they gain."""
    gain = -state.advance
    for byte in text:
        if byte != SPACE:
            if not state.letters:
                state.heard = heard
            state.node = child(lexicon, state.node, byte)
            state.letters += byte & 0xC0 != 0x80  # a byte that continues a character is no new letter
        elif state.letters:
            gain += _end_word(tables, lexicon, strict, state)
    state.advance = _advance(tables, lexicon, strict, state) if state.letters else 0.0
    return gain + state.advance


@helper
def _advance(tables: Tables, lexicon: np.ndarray, strict: bool, state: Record) -> float:
    """What an unfinished word is paid. By the strict rule, it is scored as all the words that it can still become."""
    if not strict:
        return PER_CHARACTER * (state.letters + 1) if state.heard and state.node != MISSING else 0.0
    if state.node == MISSING:
        return unknown_gain(state.letters)
    node = lexicon[state.node]
    log_prob = look_ahead(tables, state.history, node.first_unit, node.end_unit, node.unigram_mass)
    return strict_gain(log_prob, np.log(node.unigram_mass), state.letters)


@helper
def _end_word(tables: Tables, lexicon: np.ndarray, strict: bool, state: Record) -> float:
    """What the word earns in all. `state` then stands before the next one."""
    unit = MISSING if state.node == MISSING else lexicon[state.node].unit
    log_prob, history = score(tables, state.history, UNKNOWN_UNIT if unit == MISSING else unit)
    if unit == MISSING:
        earned = unknown_gain(state.letters) if strict else 0.0
    elif strict:
        earned = strict_gain(log_prob, tables.log_prob[FIRST_UNIGRAM + unit], state.letters)
    else:
        lift = log_prob - tables.log_prob[FIRST_UNIGRAM + unit]
        earned = max(lift + PER_CHARACTER * (state.letters + 1), 0.0) if state.heard else 0.0
    state.history = history
    state.node = ROOT
    state.letters = 0
    state.heard = False
    return earned


@helper
def strict_gain(log_prob: float, unigram_log_prob: float, letters: int) -> float:
    """For a unit that the LM knows. It never does worse than an unknown one."""
    gain = log_prob - STRICT_UNIGRAM_SHARE * unigram_log_prob + STRICT_PER_LETTER * letters
    return max(gain, unknown_gain(letters))


@helper
def unknown_gain(letters: int) -> float:
    return UNKNOWN_WORD + UNKNOWN_PER_LETTER * letters

"""SentencePiece units. Labels are 0 to ``size - 1``; the blank, which is no piece, is `size`."""

import hashlib
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import sentencepiece

from asr.errors import InputError
from asr.records import Token, Word

WORD_START, APOSTROPHES = "\u2581", "'\u2019"
TRAINING_CHARACTERS = 3_000_000  # more text changes a vocabulary of this size little, and takes minutes


def case_fitting(alphabet: str) -> Callable[[str], str]:
    """Puts text into the letter case of `alphabet`, if that has only one."""
    return str.upper if alphabet.isupper() else str.lower if alphabet.islower() else str


class Tokenizer:
    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        self._model = sentencepiece.SentencePieceProcessor(model_proto=proto)
        self.size: int = self._model.get_piece_size()
        self.unknown: int = self._model.unk_id()

    @classmethod
    def from_file(cls, path: Path) -> "Tokenizer":
        try:
            tokenizer = cls(path.read_bytes())
        except RuntimeError:
            tokenizer = None
        if tokenizer is None or not tokenizer.size:
            raise InputError(f"{path} is not a SentencePiece model")
        return tokenizer

    @classmethod
    def train(cls, texts: Sequence[str], kind: str, vocab_size: int) -> "Tokenizer":
        """Learn at most `vocab_size` pieces. Every character of `texts` gets one, and case is kept."""
        if kind not in ("unigram", "bpe", "char"):
            raise InputError(f"unknown tokenizer.kind '{kind}'; choose unigram, bpe or char")
        joined = "".join(texts)
        alphabet = "".join(sorted(c for c in set(joined) if not c.isspace()))
        if not alphabet:
            raise InputError("cannot train a tokenizer: every training transcript is empty")
        if vocab_size < len(alphabet) + 2:
            raise InputError(f"tokenizer.vocab_size={vocab_size} is too small; this text needs {len(alphabet) + 2}")
        sample = texts[:: math.ceil(len(joined) / TRAINING_CHARACTERS)]
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*sample, *alphabet]),
            model_writer=proto,
            model_type=kind,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
        return cls(proto.getvalue())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.proto).hexdigest()

    @cached_property
    def pieces(self) -> list[str]:
        return self._model.id_to_piece(list(range(self.size)))

    @cached_property
    def starts_word(self) -> list[bool]:
        return [piece.startswith(WORD_START) for piece in self.pieces]

    @cached_property
    def _is_spoken(self) -> list[bool]:
        return [any(map(str.isalnum, piece)) for piece in self.pieces]

    @property
    def is_characters(self) -> bool:
        return all(len(piece) == 1 for label, piece in enumerate(self.pieces) if label != self.unknown)

    def needs_lower_case(self, texts: Iterable[str]) -> bool:
        """A vocabulary with both cases would spell a corpus in capitals letter by letter, as it was never taught to."""
        return self._alphabet.upper() != self._alphabet != self._alphabet.lower() and all(t == t.upper() for t in texts)

    def encode(self, texts: Sequence[str], threads: int = 1) -> list[list[int]]:
        """Labels for each text, once it is written as this vocabulary's own text was."""
        return self._model.encode([self._normalise(text) for text in texts], num_threads=threads)

    @cached_property
    def _alphabet(self) -> str:
        return "".join(sorted({c for label, piece in enumerate(self.pieces) if label != self.unknown for c in piece}))

    @cached_property
    def _normalise(self) -> Callable[[str], str]:
        """Into the vocabulary's letter case, if it has only one, and without the punctuation that it lacks."""
        known = self._alphabet
        fit_case = case_fitting(known)
        foreign = re.compile(f"[^ {re.escape(known)}]")

        def replace(found: re.Match[str]) -> str:
            if found[0] in APOSTROPHES:
                return "'" if "'" in known else ""
            return " " if unicodedata.category(found[0])[0] in "PZ" else found[0]

        return lambda text: foreign.sub(replace, fit_case(text))

    def spell(self, word: str) -> list[int]:
        (labels,) = self.encode([unicodedata.normalize("NFC", word)])
        if self.unknown in labels:
            raise InputError(f"the model cannot write '{word}'; spell it as its training transcripts do")
        return labels

    def words(self, tokens: Sequence[Token], frame_seconds: float, seconds: float) -> tuple[Word, ...]:
        """Join `tokens` into words, with times that stay within the `seconds` of audio."""
        groups: list[list[Token]] = []
        for token in tokens:
            if not groups or self.starts_word[token.label]:
                groups.append([])
            groups[-1].append(token)
        texts = ("".join(self.pieces[token.label] for token in group).replace(WORD_START, "") for group in groups)
        return tuple(self.word(t, group, frame_seconds, seconds) for t, group in zip(texts, groups, strict=True) if t)

    def text(self, tokens: Sequence[Token]) -> str:
        return " ".join(word.word for word in self.words(tokens, 0.0, 0.0))

    def word(self, text: str, tokens: Sequence[Token], frame_seconds: float, seconds: float) -> Word:
        """Word-start marks and punctuation are often written in a pause, so they do not time the word."""
        spoken = [token for token in tokens if self._is_spoken[token.label]] or tokens
        frames = spoken[0].start, spoken[-1].end, spoken[-1].start + 1
        start, end, written = [min(round(frame * frame_seconds, 3), seconds) for frame in frames]
        return Word(text, start, end, round(math.exp(min([token.log_prob for token in spoken])), 4), written)

"""SentencePiece units. Labels are 0 to ``size - 1``; the blank, which is no piece, is `size`."""

import hashlib
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from asr.core.errors import InputError
from asr.core.records import Token, Word

WORD_START, APOSTROPHES = "\u2581", "'\u2019"
SPOKEN_MARKS = "%\u2030&@#\u00a7"  # Unicode files them under punctuation, but each is read out as a word
NUMBER_MARK = re.compile(r"(?<=\d)[.,:/](?=\d)|(?<!\S)-(?=\d)")  # without it, 3.5 or -5 would be another number
SPECIAL_SYMBOL = re.compile(f"{WORD_START}?<.+>")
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

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        """Loader workers that are not forked get a pickled copy."""
        return type(self), (self.proto,)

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
    def is_spoken(self) -> list[bool]:
        """For each label, whether it writes a letter or a digit, or a byte of one."""
        texts = [utf8.decode("utf-8", "ignore") for utf8 in self.utf8]
        return [any(map(str.isalnum, text)) or label in self.byte_labels for label, text in enumerate(texts)]

    @cached_property
    def _description(self) -> Any:
        return sentencepiece_model_pb2.ModelProto.FromString(self.proto)  # type: ignore[attr-defined]

    @property
    def kind(self) -> str:
        """As in `train`."""
        training = self._description.trainer_spec
        return training.ModelType.Name(training.model_type).lower()

    @cached_property
    def _symbols(self) -> list[str]:
        """Pieces such as <blk> and [noise], which the vocabulary's maker added and which spell no word."""
        added = (entry.piece for entry in self._description.pieces if entry.type == entry.USER_DEFINED)
        return [piece for piece in added if len(piece) > 1 and not piece.replace(WORD_START, "").isalnum()]

    @cached_property
    def _text_pieces(self) -> dict[str, int]:
        """The label of each piece that is ordinary text: no symbol, byte or control piece."""
        model, symbols = self._model, set(self._symbols)
        kinds = model.is_unknown, model.is_control, model.is_unused, model.is_byte
        return {
            piece: label
            for label, piece in enumerate(self.pieces)
            if piece not in symbols and not any(is_kind(label) for is_kind in kinds)
        }

    @cached_property
    def byte_labels(self) -> frozenset[int]:
        """The byte-fallback pieces, such as <0xC3>. Each holds part of a character."""
        return frozenset(filter(self._model.is_byte, range(self.size)))

    @cached_property
    def utf8(self) -> list[bytes]:
        """What each label writes. A special piece writes nothing: <unk>, control pieces, and symbols such as <|en|>."""
        tags = {symbol for symbol in self._symbols if not SPECIAL_SYMBOL.fullmatch(symbol)}  # such as [noise]
        written = []
        for label, piece in enumerate(self.pieces):
            if label in self.byte_labels:
                written.append(bytes.fromhex(piece[3:-1]))
            elif piece in self._text_pieces or piece in tags:
                written.append(piece.encode())
            else:
                written.append(b"")
        return written

    @property
    def is_characters(self) -> bool:
        return all(len(piece) == 1 for piece in self._text_pieces)

    def needs_lower_case(self, texts: Iterable[str]) -> bool:
        """A vocabulary with both cases would spell a corpus in capitals letter by letter, as it was never taught to."""
        return self._alphabet.upper() != self._alphabet != self._alphabet.lower() and all(t == t.upper() for t in texts)

    def encode(self, texts: Sequence[str], threads: int = 1) -> list[list[int]]:
        """Labels for each text, once it is written as this vocabulary's own text was."""
        return self._model.encode([self._normalise(text) for text in texts], num_threads=threads)

    @cached_property
    def _alphabet(self) -> str:
        return "".join(sorted(set("".join(self._text_pieces))))

    @cached_property
    def _fit_case(self) -> Callable[[str], str]:
        return case_fitting(self._alphabet)

    @cached_property
    def _foreign(self) -> re.Pattern[str]:
        return re.compile(f"[^ {re.escape(self._alphabet)}]")

    @cached_property
    def _symbol(self) -> re.Pattern[str]:
        longest_first = sorted(self._symbols, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def _normalise(self, text: str) -> str:
        """Into the vocabulary's letter case, if it has only one, and without the silent punctuation that it lacks."""
        parts = self._symbol.split(text) if self._symbols else [text]  # the odd ones are symbols, which stay
        parts[::2] = [self._foreign.sub(self._stand_in, self._fit_case(part)) for part in parts[::2]]
        return "".join(parts)

    def _stand_in(self, found: re.Match[str]) -> str:
        """What is written for a character that the vocabulary lacks. One that is spoken stays, and cannot be spelt."""
        character = found[0]
        if character in APOSTROPHES:
            return "'" if "'" in self._alphabet else ""
        is_spoken = unicodedata.normalize("NFKC", character) in SPOKEN_MARKS
        if is_spoken or NUMBER_MARK.match(found.string, found.start()):
            return character
        return " " if unicodedata.category(character)[0] in "PZ" else character

    def lacking(self, texts: Iterable[str]) -> list[str]:
        """The characters for which `texts` cannot be spelt."""
        used = {character for text in texts for character in self._normalise(text)}
        return sorted(character for character in used if self.unknown in self._model.encode(character))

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
        texts = map(self._join, groups)
        return tuple(self.word(t, group, frame_seconds, seconds) for t, group in zip(texts, groups, strict=True) if t)

    def _join(self, tokens: Sequence[Token]) -> str:
        """Bytes that make no character are left out."""
        return b"".join([self.utf8[token.label] for token in tokens]).decode(errors="ignore").replace(WORD_START, "")

    def text(self, tokens: Sequence[Token]) -> str:
        return " ".join(word.word for word in self.words(tokens, 0.0, 0.0))

    def word(self, text: str, tokens: Sequence[Token], frame_seconds: float, seconds: float) -> Word:
        """Word-start marks and punctuation are often written in a pause, so they do not time the word."""
        spoken = [token for token in tokens if self.is_spoken[token.label]] or tokens
        last = spoken[-1]
        frame_ms = 1000 * frame_seconds  # rounding to a whole number is far quicker than to three places
        start = min(round(spoken[0].start * frame_ms) / 1000, seconds)
        end = min(round(last.end * frame_ms) / 1000, seconds)
        written = min(round((last.start + 1) * frame_ms) / 1000, seconds)
        confidence = round(10_000 * math.exp(min([token.log_prob for token in spoken]))) / 10_000
        return Word(text, start, end, confidence, written)

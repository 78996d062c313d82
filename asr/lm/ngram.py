"""A back-off n-gram model from an ARPA file, over words or over the recogniser's own pieces."""

import gzip
import math
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from asr.core.errors import InputError
from asr.lm.spelling import spell_pieces
from asr.text.tokenizer import WORD_START, Tokenizer, case_fitting

BEGIN, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_NGRAMS = 30_000_000  # about 5 GB
UNLISTED = -16.0  # nats, for an unknown unit in a file that gives none
CELL = re.compile(r"[^ \t\r\n]+")  # any other space, such as a no-break one, is part of a word

History = tuple[str, ...]


class NGram:
    """Scores are natural logarithms."""

    def __init__(self, path: Path) -> None:
        self.log_probs: dict[str, float] = {}  # by the n-gram's units, joined with spaces
        self.backoffs: dict[str, float] = {}
        self.vocabulary: list[str] = []
        self.order = 0
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
                self._read(lines, path)
        except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is not an ARPA file in UTF-8: {error}") from None
        self.log_probs.setdefault(UNKNOWN, self.log_probs.get(UNKNOWN.upper(), UNLISTED))
        self.start: History = (BEGIN,)[: self.order - 1]

    def _read(self, lines: Iterable[str], path: Path) -> None:
        announced, size, scale = 0, 0, math.log(10)
        for number, line in enumerate(lines, 1):
            cells = line.split() if line.isascii() else CELL.findall(line)
            if not cells:
                continue
            if cells[0] == "\\end\\":
                break
            if section := cells[0][0] == "\\" and re.match(r"\\(\d{1,2})-grams:", cells[0]):
                size = self.order = int(section[1])
            elif not size:
                announced += int(count[1]) if (count := re.match(r"\s*ngram\s+\d+\s*=\s*(\d{1,18})", line)) else 0
                if announced > MAX_NGRAMS:
                    raise InputError(f"{path} passes the limit of {MAX_NGRAMS:,} n-grams; prune it")
            else:
                try:
                    log_prob = max(float(cells[0]), -99)
                    backoff = max(float(cells[-1]), -99) if len(cells) == size + 2 else 0.0
                except ValueError:
                    log_prob = backoff = math.nan
                if not (size < len(cells) <= size + 2 and math.isfinite(log_prob + backoff)):
                    raise InputError(f"{path}, line {number}: not a log-probability and a {size}-gram")
                key = " ".join(cells[1 : size + 1])
                self.log_probs[key] = log_prob * scale
                if backoff:
                    self.backoffs[key] = backoff * scale
                if size == 1 and key.lower() not in (BEGIN, END, UNKNOWN):
                    self.vocabulary.append(key)
                if len(self.log_probs) > announced:
                    raise InputError(f"{path} is damaged: it holds more n-grams than the {announced:,} it announces")
        if not self.vocabulary:
            raise InputError(f"{path} is not an ARPA file; `asr lm` builds one from text")
        if len(self.log_probs) != announced:
            raise InputError(f"{path} is damaged: it announces {announced:,} n-grams and holds {len(self.log_probs):,}")

    def score(self, history: History, unit: str) -> tuple[float, History]:
        gram, cost = (*history, unit if unit in self.log_probs else UNKNOWN), 0.0
        while (log_prob := self.log_probs.get(" ".join(gram))) is None:
            cost, gram = cost + self.backoffs.get(" ".join(gram[:-1]), 0.0), gram[1:]
        return cost + log_prob, gram[1:] if len(gram) == self.order else gram


class PieceScorer:
    def __init__(self, model: NGram, tokenizer: Tokenizer) -> None:
        self.model, self.pieces, self.start = model, tokenizer.pieces, model.start

    def step(self, state: History, label: int, heard: bool) -> tuple[float, History]:
        return self.model.score(state, self.pieces[label])

    def promise(self, state: object) -> float:
        return 0.0

    def finish(self, state: History) -> float:
        return self.model.score(state, END)[0]


class WordScorer:
    """A word is scored when it ends. Until then it carries the best unigram score of a word that starts so.

    An unknown word also pays for its spelling, or running words together would be cheap.
    """

    def __init__(self, model: NGram, tokenizer: Tokenizer) -> None:
        alphabet = "".join(set("".join(model.vocabulary)))
        self.model, self.start, self.per_letter = model, (model.start, ""), -math.log(len(alphabet) + 1)
        self.pieces = spell_pieces(tokenizer, case_fitting(alphabet), alphabet)
        if not set(alphabet) & set("".join(p for label, p in enumerate(self.pieces) if label != tokenizer.unknown)):
            raise InputError("the LM's words share no letter with the model's vocabulary")
        ranked = sorted(model.vocabulary, key=model.log_probs.__getitem__)
        self.ahead = {word[:end]: model.log_probs[word] for word in ranked for end in range(1, len(word) + 1)}
        self.ahead[""] = 0.0

    def step(self, state: tuple[History, str], label: int, heard: bool) -> tuple[float, tuple[History, str]]:
        return self._read(state, self.pieces[label])

    def promise(self, state: object) -> float:
        return 0.0

    def finish(self, state: tuple[History, str]) -> float:
        gain, (history, _) = self._read(state, " ")
        return gain + self.model.score(history, END)[0]

    def _read(self, state: tuple[History, str], text: str) -> tuple[float, tuple[History, str]]:
        history, begun = state
        gain, (*words, begun) = -self._expected(begun), (begun + text).split(" ")
        for word in filter(None, words):
            log_prob, history = self.model.score(history, word)
            gain += log_prob if word in self.model.log_probs else log_prob + len(word) * self.per_letter
        return gain + self._expected(begun), (history, begun)

    def _expected(self, begun: str) -> float:
        return self.ahead.get(begun, self.model.log_probs[UNKNOWN] + len(begun) * self.per_letter)


def load_scorer(path: Path, tokenizer: Tokenizer) -> PieceScorer | WordScorer:
    model = NGram(path)
    if not any(unit.startswith(WORD_START) for unit in model.vocabulary):
        return WordScorer(model, tokenizer)
    if foreign := set(model.vocabulary) - set(tokenizer.pieces):
        raise InputError(f"{path} is over the pieces of another tokenizer: this model has no '{min(foreign)}'")
    return PieceScorer(model, tokenizer)

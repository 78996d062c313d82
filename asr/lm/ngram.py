"""A back-off n-gram model from an ARPA file, over words or over the recogniser's own pieces."""

import gzip
import math
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from asr.core.errors import InputError

BEGIN, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_NGRAMS = 30_000_000  # about 5 GB
UNLISTED = -16.0  # nats, for an unknown unit in a file that gives none
CELL = re.compile(r"[^ \t\r\n]+")  # any other space, such as a no-break one, is part of a word
SECTION = re.compile(r"\\(\d{1,2})-grams:")
COUNT = re.compile(r"\s*ngram\s+\d+\s*=\s*(\d{1,18})")
LOG10_OF_ZERO = -99  # as ARPA files write it
NATS_PER_DECADE = math.log(10)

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

    def knows(self, unit: str) -> bool:
        return unit in self.log_probs

    def score(self, history: History, unit: str) -> tuple[float, History]:
        """The log-probability of `unit` after `history`, and as much of the new history as can still matter."""
        ngram = (*history, unit if self.knows(unit) else UNKNOWN)
        backoff = 0.0
        while (log_prob := self.log_probs.get(" ".join(ngram))) is None:
            backoff += self.backoffs.get(" ".join(ngram[:-1]), 0.0)
            ngram = ngram[1:]
        return backoff + log_prob, ngram[1:] if len(ngram) == self.order else ngram

    def lift(self, history: History, unit: str) -> tuple[float, History]:
        """As `score`, less the log-probability that `unit` has with no history."""
        log_prob, history = self.score(history, unit)
        return log_prob - self.log_probs[unit if self.knows(unit) else UNKNOWN], history

    def _read(self, lines: Iterable[str], path: Path) -> None:
        announced = 0  # the header's count of n-grams
        length = 0  # of the n-grams in the present section; 0 in the header
        for number, line in enumerate(lines, 1):
            cells = line.split() if line.isascii() else CELL.findall(line)
            if not cells:
                continue
            if cells[0] == "\\end\\":
                break
            if section := cells[0][0] == "\\" and SECTION.match(cells[0]):
                length = self.order = int(section[1])
            elif length:
                if not self._add(cells, length):
                    raise InputError(f"{path}, line {number}: not a log-probability and a {length}-gram")
                if len(self.log_probs) > announced:
                    raise InputError(f"{path} is damaged: it holds more n-grams than the {announced:,} it announces")
            elif count := COUNT.match(line):
                announced += int(count[1])
                if announced > MAX_NGRAMS:
                    raise InputError(f"{path} passes the limit of {MAX_NGRAMS:,} n-grams; prune it")
        if not self.vocabulary:
            raise InputError(f"{path} is not an ARPA file; `asr lm` builds one from text")
        if len(self.log_probs) != announced:
            raise InputError(f"{path} is damaged: it announces {announced:,} n-grams and holds {len(self.log_probs):,}")

    def _add(self, cells: list[str], length: int) -> bool:
        """Store a line that holds a log-probability, `length` units and perhaps a back-off. False if it does not."""
        try:
            log_prob = max(float(cells[0]), LOG10_OF_ZERO)
            backoff = max(float(cells[-1]), LOG10_OF_ZERO) if len(cells) == length + 2 else 0.0
        except ValueError:
            return False
        if not (length < len(cells) <= length + 2 and math.isfinite(log_prob + backoff)):
            return False
        key = " ".join(cells[1 : length + 1])
        self.log_probs[key] = log_prob * NATS_PER_DECADE
        if backoff:
            self.backoffs[key] = backoff * NATS_PER_DECADE
        if length == 1 and key.lower() not in (BEGIN, END, UNKNOWN):
            self.vocabulary.append(key)
        return True

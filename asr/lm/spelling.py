"""Scorers that know words see a hypothesis as text, so that it does not matter how it is split into pieces."""

import codecs
import unicodedata
from collections.abc import Callable, Container

from asr.text.tokenizer import WORD_START, Tokenizer

BEGIN, END, UNKNOWN = "<s>", "</s>", "<unk>"  # as an LM writes them


def spell(text: str, fit_case: Callable[[str], str], kept: Container[str]) -> str:
    """`text` with a space for each word boundary, and for each punctuation mark that is not `kept`."""
    text = fit_case(unicodedata.normalize("NFC", text)).replace(WORD_START, " ").replace("\u2019", "'")
    boundaries = (c for c in set(text) if c.isspace() or (unicodedata.category(c)[0] == "P" and c not in kept))
    return text.translate({ord(character): " " for character in boundaries})


class Speller:
    """Turns labels into text, one at a time, as `spell` writes it."""

    def __init__(self, tokenizer: Tokenizer, fit_case: Callable[[str], str], kept: Container[str]) -> None:
        self._fit_case = fit_case
        self._kept = kept
        self._bytes = {label: tokenizer.utf8[label] for label in tokenizer.byte_labels}
        self.texts = [spell(utf8.decode(errors="ignore"), fit_case, kept) for utf8 in tokenizer.utf8]
        self._alphabet = {" ", *"".join(self.texts)}

    def can_write(self, character: str) -> bool:
        return bool(self._bytes) or character in self._alphabet

    def read(self, pending: bytes, label: int) -> tuple[str, bytes]:
        """The text that `label` adds. Byte pieces are `pending` until they make a character; the rest is returned."""
        if label not in self._bytes:
            return self.texts[label], b""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        text = decoder.decode(pending + self._bytes[label])
        return spell(text, self._fit_case, self._kept), decoder.getstate()[0]

"""Scorers that know words see a hypothesis as text, so that it does not matter how it is split into pieces."""

import unicodedata
from collections.abc import Callable, Container

from asr.text.tokenizer import WORD_START, Tokenizer


def spell(text: str, fit_case: Callable[[str], str], kept: Container[str]) -> str:
    """`text` with a space for each word boundary, and for each punctuation mark that is not `kept`."""
    text = fit_case(unicodedata.normalize("NFC", text)).replace(WORD_START, " ").replace("\u2019", "'")
    boundaries = (c for c in set(text) if c.isspace() or (unicodedata.category(c)[0] == "P" and c not in kept))
    return text.translate({ord(character): " " for character in boundaries})


def spell_pieces(tokenizer: Tokenizer, fit_case: Callable[[str], str], kept: Container[str]) -> list[str]:
    return [spell(piece, fit_case, kept) for piece in tokenizer.pieces]

"""What is done to both texts before they are compared. Every result names the one that it used."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts that put no spaces between words.
UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")

# Typographic apostrophes and the minus sign; then the soft hyphen, zero-width space and marks of direction and order.
SAME_AS = str.maketrans("\u2019\u02bc\u2212\u200b", "''- ", "\u00ad\u200e\u200f\u2060\ufeff")
SPOKEN_MARKS = "'%&@#\u2030"
MARK = re.compile(r"[^\w\s]")
IN_A_NUMBER = re.compile(r"(?<=\d)[^\u3000-\u303f\uff00-\uffef]\d|(?<![\w.-])(-\.?|\.)\d|(?<=-)\.\d")
OPENING_QUOTE_OR_CLOSING = re.compile(r"(?<![\w.,!?])(?P<opening>['\u2018])(?=\S)|'(?!\w)")


def plain(text: str) -> str:
    """Letter case, spacing and punctuation never count as errors. Apostrophes and the marks of a number do.

    In a script without spaces, each character is a word.
    """
    text = unicodedata.normalize("NFC", text.casefold())
    if not text.isascii():
        text = text.translate(SAME_AS)
    text = MARK.sub(_mark_or_space, _without_single_quotes(text))
    text = UNSPACED_CHARACTER.sub(r" \g<0> ", text)
    return " ".join(word for word in text.split() if word.strip("'"))


def _mark_or_space(mark: re.Match[str]) -> str:
    is_punctuation = unicodedata.category(mark[0])[0] == "P" and mark[0] not in SPOKEN_MARKS
    return " " if is_punctuation and not IN_A_NUMBER.match(mark.string, mark.start()) else mark[0]


def _without_single_quotes(text: str) -> str:
    """A mark before one word and another after a later one are quotes. One alone is an apostrophe, as in 'em."""
    if "'" not in text:
        return text
    characters = list(text)
    opened = None
    for mark in OPENING_QUOTE_OR_CLOSING.finditer(text):
        if mark["opening"]:
            opened = mark.start() if opened is None else opened
        elif opened is not None:
            characters[opened] = characters[mark.start()] = " "
            opened = None
    return "".join(characters)


@cache
def _whisper() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer(compat="whisper")  # without the rules that this library adds to Whisper's


NORMALISERS: dict[str, Callable[[str], str]] = {"plain": plain, "whisper": lambda text: _whisper()(text), "none": str}

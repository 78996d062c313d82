"""Words as they are written: what is compared of them, and how well a text breaks between two."""

import re
from functools import lru_cache

from asr.scoring.normalisers import plain

SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\bMr|\bMs|\bDr|\bSt)(?<!\bMrs)[.?!\u2026]\W*$")
CLAUSE_END = re.compile(r"[,;:\u2013\u2014]\W*$")

# English words that lean on the next one. In other languages, most words of one or two letters do.
_DETERMINERS = "a an the my your his its our their every each another no mr mrs ms dr st very"
_PREPOSITIONS = (
    "of to in on at by for from with without into onto upon about over under through between among against towards "
    "toward during within across behind like"
)
_CONJUNCTIONS = (
    "and or but nor because although though while whereas if unless until when whenever where who whom whose which "
    "that than as before after since"
)
_BEFORE_A_VERB = (
    "i he she we they not am is are was were be been has have had do does did will would shall should can could may "
    "might must"
)
DETERMINERS = frozenset(_DETERMINERS.split())
OPENERS = frozenset(f"{_PREPOSITIONS} {_CONJUNCTIONS}".split()) - {"of"}  # a phrase may well begin with these
LEANERS = frozenset(f"{_PREPOSITIONS} {_CONJUNCTIONS} {_BEFORE_A_VERB}".split())
CONJUNCTIONS = frozenset(_CONJUNCTIONS.split())
SHORT_ENDINGS = frozenset({"it", "me", "us", "up", "go", "so"})


@lru_cache(maxsize=1 << 16)
def letters(text: str) -> str:
    """Without case, spaces and punctuation. It is empty for a mark that stands alone, such as a dash."""
    return "".join(plain(text).split()).replace("'", "")


def break_cost(before: str, after: str) -> float:
    """From 0, after a sentence, to 10, inside a phrase that readers take in at once."""
    if SENTENCE_END.search(before):
        return 0
    if CLAUSE_END.search(before):
        return 1.5
    last = before.casefold().strip(".\"'\u201c\u2018(")
    if last in DETERMINERS or before.endswith("."):  # such a full stop ends a title or an initial
        return 10
    if last in LEANERS or (len(last) <= 2 and last not in SHORT_ENDINGS):
        return 8
    if after.casefold() in CONJUNCTIONS:
        return 2.5
    if after.casefold() in OPENERS:
        return 3.5
    is_one_name = before.istitle() and after.istitle()
    return 8 if is_one_name else 5.5

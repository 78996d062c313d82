"""What a split's name says about its use."""

import re

from asr.core.errors import InputError

_SPELLINGS = {"train": "train training", "dev": "dev val valid validation", "test": "test testing"}
SPLIT_NAMES = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
_HELD_OUT = {"dev", "test", "eval", "evaluation", "holdout", "heldout"}


def check_split_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,239}", name):
        raise InputError(f"'{name[:60]}' cannot name a split; use letters, digits, '-', '_' and '.'")


def is_for_training(name: str) -> bool:
    return "train" in _words(name)


def is_held_out(name: str) -> bool:
    """Some names, such as `calls`, say neither this nor `is_for_training`."""
    return not is_for_training(name) and bool(_words(name) & _HELD_OUT)


def _words(name: str) -> set[str]:
    return {SPLIT_NAMES.get(word, word) for word in re.split(r"[^a-z]+", name.lower())}

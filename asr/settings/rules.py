"""The kinds of value that settings take."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

LARGEST = 2**53  # above this a whole number no longer fits the types that it meets


class Rule(NamedTuple):
    words: str  # completes "KEY must be ..."
    allows: Callable[[Any], bool]


def number(low: float, high: float = math.inf, *, above: bool = False, below: bool = False) -> Rule:
    """From `low` to `high`. With `above` or `below`, that end is left out."""
    bounds = [f"{'above' if above else 'at least'} {low:,}"] if low > -math.inf else []
    bounds += [f"{'below' if below else 'at most'} {high:,}"] if high < math.inf else []

    def allows(value: Any) -> bool:
        if type(value) not in (int, float) or not abs(value) <= LARGEST:
            return False
        return (value > low if above else value >= low) and (value < high if below else value <= high)

    return Rule(f"a number, {' and '.join(bounds)}" if bounds else "a finite number", allows)


def whole(low: int, high: int = LARGEST) -> Rule:
    words = f"a whole number from {low:,} to {high:,}" if high < LARGEST else f"a whole number, at least {low:,}"
    return Rule(words, lambda value: type(value) is int and low <= value <= high)


def one_of(*choices: str | int) -> Rule:
    *others, last = map(str, choices)
    words = f"{', '.join(others)} or {last}" if others else last
    return Rule(words, lambda value: type(value) in (str, int) and value in choices)


def either(*rules: Rule) -> Rule:
    return Rule(", or ".join(rule.words for rule in rules), lambda value: any(rule.allows(value) for rule in rules))


def list_of(item: Rule, fewest: int = 0, most: float = math.inf) -> Rule:
    size = f"{fewest} items" if fewest == most else "one item or more" if fewest else "items"

    def allows(value: Any) -> bool:
        return isinstance(value, list) and fewest <= len(value) <= most and all(map(item.allows, value))

    return Rule(f"a list of {size}, each {item.words}", allows)


FLAG = Rule("true or false", lambda value: isinstance(value, bool))
TEXT = Rule("text", lambda value: isinstance(value, str) and value != "")
MAPPING = Rule("a mapping", lambda value: isinstance(value, dict))
OBJECT = Rule("a mapping with a _target_", lambda value: isinstance(value, dict) and "_target_" in value)
SHARE = number(0, 1)

Flag = Annotated[bool, FLAG]
Text = Annotated[str, TEXT]
Count = Annotated[int, whole(1)]
CountOrZero = Annotated[int, whole(0)]
Number = Annotated[float, number(-math.inf)]
Positive = Annotated[float, number(0, above=True)]
NonNegative = Annotated[float, number(0)]
Share = Annotated[float, SHARE]
ShareBelowOne = Annotated[float, number(0, 1, below=True)]
Names = Annotated[Any, either(TEXT, list_of(TEXT))]
CountOrShare = Annotated[Any, either(whole(0), SHARE)]  # Lightning tells the two apart by their type
Objects = Annotated[Any, either(OBJECT, list_of(OBJECT))]

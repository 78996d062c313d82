"""Changing a built layer's class."""

from collections.abc import Iterable, Sequence

from torch import nn


class Converted:
    """The first base of every class that stands in for a plain layer."""

    def prepare(self) -> None:
        """Takes the place of `__init__`, which has already run as the plain class's."""


def plain_class(kind: type) -> type:
    return next(base for base in kind.__mro__ if not issubclass(base, Converted))


def swap_classes(layers: Iterable[nn.Module], faster: Sequence[type]) -> None:
    """Give each of `layers` the class among `faster` that stands in for its own. A user's subclass is left alone."""
    by_plain_class = {plain_class(kind): kind for kind in faster}
    for layer in layers:
        if kind := by_plain_class.get(plain_class(type(layer))):
            layer.__class__ = kind
            kind.prepare(layer)  # type: ignore[attr-defined]

"""The modules, beside our own, whose classes a stored config may name. Importing a module runs its code."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from asr.core.errors import InputError

_TRUSTED: ContextVar[frozenset[str]] = ContextVar("trusted_modules", default=frozenset())


def trusted_modules() -> frozenset[str]:
    return _TRUSTED.get()


@contextmanager
def trusting(modules: Iterable[str]) -> Iterator[None]:
    """Within this, `modules` and their submodules are trusted too."""
    token = _TRUSTED.set(trusted_modules().union([modules] if isinstance(modules, str) else modules))
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def module_of(target: str) -> str:
    """The module in a dotted class name."""
    return target.rpartition(".")[0]


def is_trusted_class(target: str) -> bool:
    """Whether `target` names a class that a trusted module defines. What that module only imports does not count."""
    module = module_of(target)
    if not _is_trusted(module):
        return False
    try:
        named = getattr(importlib.import_module(module), target.rpartition(".")[2])
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {target}: {error}. Install its package, or put it on PYTHONPATH") from None
    return isinstance(named, type) and _is_trusted(named.__module__)


def _is_trusted(module: str) -> bool:
    return any(f"{module}.".startswith(f"{trusted}.") for trusted in trusted_modules())

"""Reading users' text, and writing so that an interruption leaves nothing that passes for a result."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asr.core.errors import InputError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (it holds zero bytes); save it as UTF-8")
    return text


def require_folder(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"{path} is not a folder" if path.exists() else f"folder {path} does not exist")
    return path


def check_version(stored: object, supported: int, source: Path) -> None:
    """Refuse a stored mapping whose `format_version` this release cannot read."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if version is None:
        raise InputError(f"{source} has no format_version, so it was not written by this toolkit")
    if version != supported:
        raise InputError(f"{source} has format version {version}; this release reads {supported}. Upgrade to open it")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path. The file or new folder made there becomes `path` once it is whole and on disk."""
    path = path.resolve()
    scratch = path.parent / f".{path.name}.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch / path.name
        for written in filter(Path.is_file, scratch.rglob("*")):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        (scratch / path.name).replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file's name may not be UTF-8


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

"""The `asr` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from asr.cli import commands
from asr.cli.parser import parse
from asr.core.errors import InputError


def program() -> int:
    """`main` in a process of its own, where collecting among PyTorch's many objects is most of starting and ending."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Results go to stdout, everything else to stderr. Bad input gives one message and exit status 1."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logger = logging.getLogger("asr")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        return getattr(commands, arguments.command)(arguments) or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"asr {arguments.command}: error: {message}", file=sys.stderr)
        return 1

"""The `asr` command."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from asr.cli.parser import parse
from asr.core.errors import InputError
from asr.core.trust import trusting

INTERRUPTED = 130  # the exit statuses that a shell gives for SIGINT and SIGPIPE
BROKEN_PIPE = 141


def program() -> int:
    """`main` in a process of its own.

    It collects garbage seldom, because searching PyTorch's many objects is most of the time to start and to end.
    """
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Results go to stdout, everything else to stderr. Bad input gives one message and status 1.
    """
    arguments = parse(sys.argv[1:] if argv is None else argv)
    _set_up_output()
    try:
        with trusting(arguments.trust):
            return arguments.run(arguments) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (InputError, OSError) as error:
        print(f"asr {arguments.command}: error: {_message(error)}", file=sys.stderr)
        return 1


def _set_up_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logger = logging.getLogger("asr")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)

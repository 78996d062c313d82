"""The run folder: one job at a time, its log, and files that are the run's own."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from omegaconf import OmegaConf

from asr.core.errors import InputError
from asr.core.ownership import Origin, Outputs, Status
from asr.store.checkpoint import BEST, CHECKPOINTS, RUN_SETTINGS, load_checkpoint

LOCK_WAIT_SECONDS = 8  # the loader workers of a killed job hold its lock for up to 5
LOG = "train.log"
METRICS = "metrics.csv"
LOGS = "logs"
FRAMES = ".frames"  # the run's own cache of encoder frames
BEGINNINGS = {  # how a file is known for ours where no digest is recorded: it keeps growing, or release 0.1 wrote it
    RUN_SETTINGS: rb"seed: \d+\r?\nrun:",
    LOG: rb"\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ |\Z",
    METRICS: rb"step,epoch,loss,",
}


class RunFolder:
    """`settings_file` is the file that the launch took its settings from, if it did."""

    def __init__(self, path: Path, settings_file: Path | None = None) -> None:
        self.path = path
        self._outputs = Outputs(path, "train", recognise=self._recognise)
        self._outputs.elsewhere = "another run.dir"
        is_given = settings_file is not None and settings_file.resolve() == (path / RUN_SETTINGS).resolve()
        self._keeps_settings = is_given and self._outputs.status(RUN_SETTINGS, Origin()) is not Status.DONE

    @contextmanager
    def held(self, first_rank: bool) -> Iterator[None]:
        """Hold the folder against other jobs, and copy the log into it. Other ranks report only trouble."""
        logger = logging.getLogger("asr")
        with ExitStack() as stack:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO if first_rank else logging.WARNING)
            if first_rank:
                own_settings = [] if self._keeps_settings else [RUN_SETTINGS]
                self._outputs.claim([*own_settings, LOG, METRICS, f"{CHECKPOINTS}/{BEST}"], Origin())
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=LOCK_WAIT_SECONDS))
                except filelock.Timeout:
                    raise InputError(f"another job is training in {self.path}") from None
            self.path.mkdir(parents=True, exist_ok=True)
            handler = _LogFile(self.path / LOG, encoding="utf-8", errors="backslashreplace", delay=True)
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            logger.addHandler(handler)
            stack.callback(handler.close)
            stack.callback(logger.removeHandler, handler)
            yield

    def write_settings(self, settings: dict[str, Any]) -> None:
        if not self._keeps_settings:
            with self._outputs.replacing([RUN_SETTINGS]) as scratch:
                (scratch / RUN_SETTINGS).write_text(OmegaConf.to_yaml(settings), encoding="utf-8")

    def _recognise(self, name: str) -> Status:
        if name in BEGINNINGS:
            with (self.path / name).open("rb") as file:
                return Status.STALE if re.match(BEGINNINGS[name], file.read(100)) else Status.FOREIGN
        if not (self.path / METRICS).exists():  # a run writes that first, so no large file need be read at each launch
            try:
                load_checkpoint(self.path / name)
            except InputError:
                return Status.FOREIGN
        return Status.STALE


class _LogFile(logging.FileHandler):
    """On a full disk the messages still reach stderr, and the next write of results reports the cause."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()

"""Where metrics go besides `metrics.csv`: TensorBoard, and the Lightning loggers of `trainer.logger`."""

import csv
import json
import time
import warnings
from pathlib import Path
from typing import Any

from hydra.utils import get_class
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from asr.core.errors import InputError
from asr.core.files import read_text, write_json
from asr.settings.compose import instantiate

VERSIONS = "versions.json"
# The argument by which each kind of logger continues the run that has a given `Logger.version`.
CONTINUES = {CSVLogger: "version", TensorBoardLogger: "version", WandbLogger: "id", MLFlowLogger: "run_id"}


class EventFile:
    """TensorBoard's scalars after `step`. Its own writer works in a thread, where a full disk ends in a traceback."""

    def __init__(self, folder: Path, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))  # drops later steps' values

    def add(self, metrics: dict[str, float], step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def open_loggers(setting: Any, folder: Path, step: int, first_rank: bool, settings: dict[str, Any]) -> list[Logger]:
    """Each continues, after `step`, the run that it began at an earlier launch. A new run is told the `settings`."""
    nodes = setting if isinstance(setting, list) else [setting] if isinstance(setting, dict) else []
    versions = json.loads(read_text(folder / VERSIONS)) if (folder / VERSIONS).exists() else {}
    loggers: list[Logger] = []
    for node in nodes:
        kind = _logger_class(node["_target_"])
        key = f"{kind.__name__} {sum(type(logger) is kind for logger in loggers)}"
        argument = next((name for base, name in CONTINUES.items() if issubclass(kind, base)), None)
        defaults: dict[str, Any] = {"save_dir": str(folder)} if argument else {}
        if argument and key in versions:
            defaults[argument] = versions[key]
        loggers.append(logger := instantiate(defaults | node))
        if first_rank:
            _start(logger, step, None if key in versions else settings)
            versions[key] = logger.version
            write_json(folder / VERSIONS, versions)
    return loggers


def _logger_class(target: str) -> type:
    try:
        kind = get_class(target)
    except (ImportError, ValueError):
        raise InputError(f"trainer.logger: there is no class {target}") from None
    if not issubclass(kind, Logger):
        raise InputError(f"trainer.logger: {target} is no Lightning logger")
    return kind


def _start(logger: Logger, step: int, settings: dict[str, Any] | None) -> None:
    """A CSVLogger deletes its table when it starts, so it is given the rows up to `step` again."""
    table = Path(logger.log_dir, "metrics.csv") if isinstance(logger, CSVLogger) else None
    rows = list(csv.DictReader(read_text(table).split("\n")[:-1])) if table and table.exists() else []
    if rows and settings is not None:
        raise InputError(f"{table} belongs to another run; give trainer.logger another version or save_dir")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Experiment logs directory")
            getattr(logger, "experiment", None)  # opens the run
            if settings is not None:
                logger.log_hyperparams(settings)
    except Exception as error:  # each service has errors of its own, for a missing key or a server that is down
        raise InputError(f"trainer.logger: {type(logger).__name__} cannot start: {error}".splitlines()[0]) from None
    for row in rows:
        if (own_step := int(row.pop("step"))) <= step:
            logger.log_metrics({name: float(value) for name, value in row.items() if value}, own_step)
    logger.save()

"""Lightning's own loggers and callbacks."""

import csv
import errno
import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from jobs import EVERY_STEP, checkpoints, metrics, rewind
from lightning.pytorch.loggers import wandb as lightning_wandb
from tones import train_arguments

from asr.training import loggers

LOGGERS, CALLBACKS = "lightning.pytorch.loggers", "lightning.pytorch.callbacks"


@pytest.fixture
def train_twice(tmp_path, data, asr_command):
    """Four steps, and then the last two again, as after a kill."""

    def call(*settings):
        arguments = train_arguments(data, tmp_path, *EVERY_STEP, "trainer.max_steps=4", "data.dev=[]", *settings)
        asr_command(*arguments)
        rewind(tmp_path, 2)
        asr_command(*arguments)

    return call


def test_a_csv_logger_keeps_one_table(tmp_path, train_twice):
    train_twice(f"+trainer.logger._target_={LOGGERS}.CSVLogger", "+trainer.logger.name=swordfish")
    (table,) = tmp_path.glob("logs/swordfish/*/metrics.csv")
    logged = [(int(row["step"]), float(row["loss"])) for row in csv.DictReader(table.read_text().splitlines())]
    assert [step for step, _ in logged] == [1, 2, 3, 4]
    assert dict(logged) == pytest.approx(metrics(tmp_path, "loss"), rel=1e-4)
    assert "swordfish" not in str(torch.load(checkpoints(tmp_path)[-1])["config"])


def test_a_wandb_logger_continues_its_run(train_twice, monkeypatch):
    runs = []

    def init(id, resume, **_):
        runs.append(MagicMock(id=id or f"new-{len(runs)}", resume=resume))
        return runs[-1]

    kinds = SimpleNamespace(Run=MagicMock, RunDisabled=MagicMock)
    monkeypatch.setattr(lightning_wandb, "_WANDB_AVAILABLE", True)
    monkeypatch.setitem(sys.modules, "wandb", MagicMock(init=init, run=None))
    for name in ("wandb.sdk.lib", "wandb.wandb_run"):
        monkeypatch.setitem(sys.modules, name, kinds)
    train_twice(f"trainer.logger={{_target_:{LOGGERS}.WandbLogger}}")
    assert [(run.id, run.resume) for run in runs] == [("new-0", "allow")] * 2
    steps = [[call.args[0]["trainer/global_step"] for call in run.log.call_args_list] for run in runs]
    assert steps == [[1, 2, 3, 4], [3, 4]]


@pytest.mark.slow
def test_an_mlflow_logger_continues_its_run(tmp_path, train_twice, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    train_twice(f"trainer.logger=[{{_target_:{LOGGERS}.MLFlowLogger}}]")
    client = mlflow.MlflowClient((tmp_path / "logs").as_uri())
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert [run.info.run_id] == list(json.loads((tmp_path / "logs/versions.json").read_text()).values())
    assert {metric.step for metric in client.get_metric_history(run.info.run_id, "loss")} == {1, 2, 3, 4}
    assert run.data.params["trainer/max_steps"] == "4"


def test_a_callback_sees_the_dev_wer(tmp_path, data, asr_command):
    stop = f"+trainer.callbacks=[{{_target_:{CALLBACKS}.EarlyStopping,monitor:dev_wer,patience:1}}]"
    short = "optim.lr=0", "trainer.limit_train_batches=1", "trainer.limit_val_batches=0.1", "trainer.max_epochs=9"
    assert "stopped and saved at step 2" in asr_command(*train_arguments(data, tmp_path, stop, *short)).err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("+trainer.logger=wandb", "a mapping with a _target_"),
        (f"+trainer.logger={{_target_:{LOGGERS}.Nothing}}", "there is no class"),
        (f"+trainer.logger={{_target_:{LOGGERS}.CSVLogger,colour:red}}", "colour"),
        (f"+trainer.logger={{_target_:{CALLBACKS}.Timer}}", "is no Lightning logger"),
        (f"+trainer.callbacks={{_target_:{CALLBACKS}.Nothing}}", "Nothing"),
        (f"+trainer.callbacks={{_target_:{CALLBACKS}.ModelCheckpoint}}", "see checkpoint.*"),
        (f"+trainer.callbacks={{_target_:{CALLBACKS}.LearningRateMonitor}}", "has no logger"),
        (f"+trainer.callbacks={{_target_:{CALLBACKS}.EarlyStopping,monitor:val_loss}}", "can monitor loss"),
    ],
)
def test_one_that_cannot_work_is_refused(tmp_path, data, asr_command, setting, message):
    assert message in asr_command(*train_arguments(data, tmp_path, setting, "trainer.max_steps=1"), status=1).err


def test_a_full_disk_under_tensorboard_gives_one_message(tmp_path, data, asr_command, monkeypatch):
    def write(self, record):
        if b"loss" in record:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(loggers.RecordWriter, "write", write)
    printed = asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=1"), status=1).err
    assert printed.endswith(f"{tmp_path}: No space left on device\n") and "Traceback" not in printed

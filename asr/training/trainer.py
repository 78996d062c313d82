"""Lightning's `Trainer`, from the `trainer` group."""

import logging
from pathlib import Path
from typing import Any

import lightning
from lightning.fabric.plugins.environments import ClusterEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from asr.core.errors import InputError
from asr.settings import schema
from asr.settings.compose import instantiate, plain
from asr.training.cluster import devices_per_node, pick_strategy, slurm_environment
from asr.training.reporting import METRIC_NAMES
from asr.training.step import training_device, training_precision

# Epochs, dev WER, the progress bar and checkpoints are ours, so that they span launches.
OURS: dict[str, Any] = {
    "logger": False,  # they are added once the run folder is held
    "max_epochs": -1,
    "max_steps": -1,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "limit_train_batches": None,
    "limit_val_batches": 0,
    "val_check_interval": None,
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
}


def make_trainer(settings: schema.Trainer, root: Path, callbacks: list[lightning.Callback]) -> lightning.Trainer:
    """`callbacks` run before the user's.

    Loggers and profilers write under `root`. Under SLURM, Lightning would resume any hpc_ckpt found there.
    """
    device = training_device(settings)
    plugins = _objects(settings.plugins)
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins += filter(None, [slurm_environment(settings, device)])
    arguments = plain(settings) | OURS
    arguments |= {
        "accelerator": device.type if settings.accelerator == "auto" else settings.accelerator,
        "precision": training_precision(settings),
        "strategy": _named_or_built(pick_strategy(settings, device)),
        "profiler": _named_or_built(settings.profiler),
        "callbacks": [*callbacks, *_users_callbacks(settings)],
        "plugins": plugins or None,
        "sync_batchnorm": bool(settings.sync_batchnorm),
        "check_val_every_n_epoch": 1,
        "default_root_dir": root,
    }
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        trainer = lightning.Trainer(**arguments)
        if cluster := getattr(trainer.strategy, "cluster_environment", None):
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, TypeError, ValueError, RuntimeError, ImportError) as error:
        raise bad_trainer_setting(error) from None
    _check_strategy(trainer, processes=devices_per_node(settings, device) * settings.num_nodes)
    return trainer


def bad_trainer_setting(error: Exception) -> InputError:
    return InputError(f"bad trainer setting: {' '.join(str(error).split())}")


def _check_strategy(trainer: lightning.Trainer, processes: int) -> None:
    """Muon and our checkpoints need whole weights in every process, and the first process must be this one."""
    strategy = trainer.strategy
    is_ddp = type(strategy) is DDPStrategy and not getattr(strategy.launcher, "_start_method", None)
    if not (is_ddp or (isinstance(strategy, SingleDeviceStrategy) and processes == 1)):
        raise InputError(f"trainer.strategy cannot train on {processes} device(s) here; use auto or ddp")


def _users_callbacks(settings: schema.Trainer) -> list[lightning.Callback]:
    callbacks = _objects(settings.callbacks)
    for callback in callbacks:
        name = type(callback).__name__
        if not isinstance(callback, lightning.Callback):
            raise InputError(f"trainer.callbacks: {name} is no Lightning callback")
        if isinstance(callback, Checkpoint | ProgressBar):
            raise InputError(f"trainer.callbacks: a run does the work of {name} itself; see checkpoint.* and trainer.*")
        if isinstance(callback, EarlyStopping):
            if callback.monitor not in METRIC_NAMES:
                raise InputError(f"trainer.callbacks: {name} can monitor {', '.join(METRIC_NAMES)}")
            callback.strict = False  # not every epoch measures every one of them
    return callbacks


def _objects(setting: Any) -> list[Any]:
    """A setting that describes no object, one, or a list of them."""
    nodes = setting or []
    return [instantiate(node) for node in (nodes if isinstance(nodes, list) else [nodes])]


def _named_or_built(setting: Any) -> Any:
    return instantiate(setting) if isinstance(setting, dict) else setting

"""Who starts a job's processes, and how they share gradients."""

import os

import torch
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from asr.core.errors import InputError
from asr.settings import schema


def devices_per_node(trainer: schema.Trainer, device: torch.device) -> int:
    """What `trainer.devices` comes to: a count, a list of GPUs, or all that there are."""
    if trainer.devices in ("auto", -1):
        return torch.cuda.device_count() if device.type == "cuda" else 1
    return trainer.devices if isinstance(trainer.devices, int) else len(trainer.devices)


def pick_strategy(trainer: schema.Trainer, device: torch.device) -> str:
    """Plain DDP, on the CPU as on GPUs, unless resuming must be exact with three processes or more.

    Plain DDP regroups the gradients after a launch's first step, which changes how a sum of three or more rounds.
    Looking for unused parameters stops that.
    """
    processes = devices_per_node(trainer, device) * trainer.num_nodes
    if trainer.strategy != "auto" or processes == 1:
        return trainer.strategy
    is_exact = device.type == "cpu" or trainer.deterministic
    return "ddp_find_unused_parameters_true" if is_exact and processes > 2 else "ddp"


def slurm_environment(trainer: schema.Trainer, device: torch.device) -> ClusterEnvironment | None:
    """None outside SLURM. Left alone, Lightning takes every SLURM task for one device, however many were asked for."""
    if "SLURM_NTASKS" not in os.environ or TorchElasticEnvironment.detect():
        return None
    # A batch script and an interactive shell see the whole job's tasks, but are one process until they call srun.
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    tasks = int(os.environ["SLURM_NTASKS"]) if SLURMEnvironment.detect() and not in_batch_script else 1
    devices = devices_per_node(trainer, device)
    nodes = trainer.num_nodes
    if tasks == nodes:  # each task starts the other processes of its node
        if nodes > 1:
            slurm = _slurm()
            address = {"MASTER_ADDR": slurm.main_address, "MASTER_PORT": str(slurm.main_port)}
            os.environ.update(address, NODE_RANK=str(slurm.node_rank()))
        return LightningEnvironment()
    if tasks == 1 and "NODE_RANK" in os.environ:  # the user has started each node
        return LightningEnvironment()
    if tasks != devices * nodes:
        raise InputError(
            f"SLURM has started {tasks} task(s) for trainer.devices={devices} and trainer.num_nodes={nodes}; "
            "use srun with one task for each device, or one for each node"
        )
    return _slurm()


def _slurm() -> SLURMEnvironment:
    try:
        return SLURMEnvironment(auto_requeue=False)  # it would save a checkpoint of its own; train.slurm requeues
    except RuntimeError as error:
        raise InputError(str(error)) from None

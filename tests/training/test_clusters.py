"""SLURM, DDP's settings, and systems that are not like this one."""

import multiprocessing
import os
import socket

import psutil
import pytest
import torch
from jobs import final_weights, finish, launched, metrics, run_job
from tones import train_arguments
from torch.distributed.utils import _to_kwargs

from asr import InputError
from asr.data.loading import Batch
from asr.settings.compose import compose
from asr.training.cluster import pick_strategy, slurm_environment
from asr.training.memory import device_memory

CPU, GPU = torch.device("cpu"), torch.device("cuda")
SHORT = "trainer.max_steps=2", "trainer.log_every_n_steps=1", "data.dev=[]"
JOB = {"SLURM_JOB_NAME": "asr", "SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}


def trainer(*overrides):
    return compose("train", ["data.dir=D", "run.dir=R", *(f"trainer.{item}" for item in overrides)]).trainer


def test_the_processes_of_these_tests_share_gradients_as_gpus_do():
    assert pick_strategy(trainer("devices=2"), CPU) == pick_strategy(trainer("devices=8"), GPU) == "ddp"
    assert pick_strategy(trainer("devices=3"), CPU) == pick_strategy(trainer("devices=8", "deterministic=true"), GPU)


def test_ddp_leaves_the_lengths_of_a_batch_on_the_host():
    """Only on a GPU does DDP move a step's arguments, by this call."""
    batch = Batch(["a"], *(torch.ones(1) for _ in range(5)), 0, [])
    assert _to_kwargs((batch, 0), None, torch.device("meta"), False)[0][0][0].samples.is_cpu


@pytest.mark.slow
def test_a_job_of_one_task_starts_every_process_and_reads_no_stray_checkpoint(tmp_path, data, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another project's")
    arguments = train_arguments(data, tmp_path, *SHORT, "trainer.devices=2")
    assert "on 2 x cpu" in run_job(arguments, environment=JOB | {"SLURM_NTASKS": "1", "SLURM_NTASKS_PER_NODE": "1"})


@pytest.mark.slow
def test_srun_starts_one_task_for_each_device(tmp_path, data):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    job = JOB | address | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_STEP_ID": "0"}
    arguments = train_arguments(data, tmp_path, *SHORT, "trainer.devices=2")
    tasks = [launched(arguments, environment=job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    with tasks[0] as first, tasks[1] as second:
        assert (finish(first) + finish(second)).count("on 2 x cpu") == 1


@pytest.mark.parametrize(
    ("variables", "settings", "starts_processes"),
    [
        ({"SLURM_NTASKS": "8", "ENVIRONMENT": "BATCH"}, ["devices=8"], True),  # a batch script with no srun
        ({"SLURM_NTASKS": "8", "SLURM_JOB_NAME": "interactive"}, ["devices=4"], True),
        ({"SLURM_NTASKS": "2", "SLURM_NODEID": "1", "SLURM_NODELIST": "n[3-4]"}, ["devices=8", "num_nodes=2"], True),
        ({"SLURM_NTASKS": "16", "ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"}, ["devices=8", "num_nodes=2"], False),
        ({"SLURM_NTASKS": "8"}, ["devices=1"], None),
        ({"SLURM_NTASKS": "1"}, ["devices=8", "num_nodes=2"], None),
    ],
)
def test_every_shape_of_job_uses_all_its_devices_or_is_refused(monkeypatch, variables, settings, starts_processes):
    monkeypatch.setattr(os, "environ", JOB | {"SLURM_NTASKS_PER_NODE": "8", "PATH": ""} | variables)
    if starts_processes is None:
        with pytest.raises(InputError, match="SLURM has started"):
            slurm_environment(trainer(*settings), GPU)
        return
    cluster = slurm_environment(trainer(*settings), GPU)
    assert cluster.creates_processes_externally != starts_processes
    if "SLURM_NODELIST" in variables:
        assert (cluster.node_rank(), cluster.main_address, cluster.main_port) == (1, "n3", 15077)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted({"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods())))
def test_loader_workers_that_are_not_forked_give_the_same_batches(tmp_path, data, asr_command, method):
    asr_command(*train_arguments(data, tmp_path / "alone", *SHORT))
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(method, force=True)
    try:
        asr_command(*train_arguments(data, tmp_path / "workers", *SHORT, "data.num_workers=1"))
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert metrics(tmp_path / "workers", "loss") == pytest.approx(metrics(tmp_path / "alone", "loss"), rel=1e-4)


def test_the_hosts_memory_is_known_without_sysconf(monkeypatch):
    expected = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    monkeypatch.delattr(os, "sysconf")
    assert device_memory(CPU) == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_workers_are_kept_between_epochs_and_end_with_the_run(tmp_path, data, asr_command, monkeypatch):
    settings = "trainer.max_epochs=3", "data.batch_seconds=30", "data.dev=[]"
    asr_command(*train_arguments(data, tmp_path / "alone", *settings))
    monkeypatch.setattr(
        "asr.training.loader._outlast_stop_signals", lambda _: (tmp_path / f"{os.getpid()}.pid").touch()
    )
    asr_command(*train_arguments(data, tmp_path / "workers", *settings, "data.num_workers=2"))
    workers = [int(path.stem) for path in tmp_path.glob("*.pid")]
    assert len(workers) == 2 and not any(map(psutil.pid_exists, workers))
    torch.testing.assert_close(final_weights(tmp_path / "workers"), final_weights(tmp_path / "alone"), rtol=0, atol=0)

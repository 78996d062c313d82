"""Training runs as real processes, and what they leave behind."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import safetensors.torch

EVERY_STEP = ["checkpoint.every_n_steps=1", "checkpoint.keep_last=99", "trainer.log_every_n_steps=1"]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
TIMEOUT = 240


@contextmanager
def launched(arguments, launcher=(), program=("-m", "asr"), environment=None):
    """`asr ARGUMENTS` in its own process group, none of which outlives the block."""
    command = [sys.executable, *launcher, *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    variables = os.environ | ENVIRONMENT | (environment or {})
    with subprocess.Popen(command, env=variables, start_new_session=True, **pipes) as job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def finish(job, status=0):
    printed = job.communicate(timeout=TIMEOUT)[0]
    assert job.returncode == status, printed
    return printed


def run_job(arguments, status=0, **options):
    with launched(arguments, **options) as job:
        return finish(job, status)


def patched_program(folder, patch):
    """For `launched`: a script that runs `patch` and then the command, in every rank."""
    (folder / "patched.py").write_text(f"import os, sys\nfrom asr.cli import main\n{patch}\nsys.exit(main())\n")
    return [folder / "patched.py"]


def wait_until(condition, job):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert job.poll() is None, job.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def metrics(run, column):
    with (run / "metrics.csv").open() as file:
        return {int(row["step"]): float(row[column]) for row in csv.DictReader(file) if row[column]}


def final_weights(run):
    return safetensors.torch.load_file(run / "model/model.safetensors")


def checkpoints(run):
    return sorted(run.glob("checkpoints/step-*.ckpt"))


def rewind(run, step):
    """Leave `run`, which saved at every step, as a kill just after `step` would have."""
    shutil.rmtree(run / "model")
    for path in checkpoints(run)[step:]:
        path.unlink()

"""Runs one stage's commands within its time, and keeps what each did."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
STAGE_SECONDS = 460
RESULTS = "results.json"
LINES_OF_A_FAILURE = 60

MACHINE = """
import importlib.metadata as m, os, platform, shutil, sys, torch
gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
print("GPUs:", ", ".join(f"{g.name} ({g.total_memory / 2**30:.0f} GiB)" for g in gpus) or "none")
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, CUDA {torch.version.cuda},", end=" ")
print("a C compiler" if shutil.which("gcc") or shutil.which("clang") else "no C compiler")
names = "torch", "triton", "lightning", "torchaudio", "transformers", "nemo-toolkit"
print(", ".join(f"{d.name} {d.version}" for name in names for d in list(m.distributions(name=name))[:1]))
sys.exit(not gpus and sys.argv[1] == "gpu")
"""


class CheckError(Exception):
    """The step failed, for this reason."""


@dataclass
class Step:
    name: str
    outcome: str = "passed"  # or failed, or skipped
    seconds: float = 0.0
    summary: str = ""
    details: str = ""


class Runner:
    def __init__(self, folder: Path, packages: Path | None, toy: bool) -> None:
        self.folder, self.toy = folder, toy
        self.steps: list[Step] = []
        self.machine = ""
        self.deadline = time.monotonic() + STAGE_SECONDS
        paths = ROOT, ROOT / "scripts", packages, os.environ.get("PYTHONPATH")
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
        self.environment |= {"HF_HUB_OFFLINE": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if toy else {})
        folder.mkdir(parents=True)

    @property
    def passed(self) -> bool:
        return all(step.outcome == "passed" for step in self.steps)

    def run_stage(self, work: Callable[["Runner", Any], None], corpora: Any) -> None:
        with self.step("PyTorch sees a GPU" if not self.toy else "toy size, on the CPU"):
            self.machine = self.python("-c", MACHINE, "cpu" if self.toy else "gpu").strip()
        if self.passed:
            work(self, corpora)
        results = {"machine": self.machine, "toy": self.toy, "steps": [asdict(step) for step in self.steps]}
        (self.folder / RESULTS).write_text(json.dumps(results, indent=1))

    @contextmanager
    def step(self, name: str) -> Iterator[Step]:
        """Whatever goes wrong inside is this step's failure, and the stage goes on."""
        step, began = Step(name), time.monotonic()
        self.steps.append(step)
        try:
            yield step
        except Exception as error:
            reason, _, printed = str(error).partition("\n")
            step.outcome, step.summary = "failed", reason if isinstance(error, CheckError) else repr(error)
            step.details = "\n".join(filter(None, [step.details, *printed.splitlines()[-LINES_OF_A_FAILURE:]]))
        step.seconds = time.monotonic() - began
        print(f"({self.folder.name}) {name}: {step.outcome} in {step.seconds:.0f} s. {step.summary}", flush=True)

    def asr(self, *arguments: object, kill_when: Callable[[], bool] | None = None) -> str:
        return self.python("-m", "asr", *arguments, kill_when=kill_when)

    def python(
        self, *arguments: object, limit: float = STAGE_SECONDS, kill_when: Callable[[], bool] | None = None
    ) -> str:
        """What it printed. It must succeed within `limit` seconds, or else be killed once `kill_when` holds."""
        log = self.folder / f"{len(list(self.folder.glob('*.log'))):02}.log"
        deadline, killed = min(self.deadline, time.monotonic() + limit), False
        command = [sys.executable, *map(str, arguments)]
        with log.open("w") as file:
            options: dict[str, Any] = {"cwd": ROOT, "env": self.environment, "stdout": file, "stderr": file}
            with subprocess.Popen(command, start_new_session=True, **options) as job:
                try:
                    while job.poll() is None and time.monotonic() < deadline and not killed:
                        time.sleep(0.05)
                        killed = kill_when is not None and kill_when()
                    status = job.poll()
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(job.pid, signal.SIGKILL)  # with its loader workers
        printed = log.read_text(errors="replace")
        if status is None and not killed:
            raise CheckError(f"ran out of time\n{printed}")
        if status or (kill_when and status is not None):
            raise CheckError(f"exit status {status}\n{printed}")
        return printed

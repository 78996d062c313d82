"""`asr train`: compose the settings and start or resume a run."""

import logging
import shlex
import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace

from asr.cli.arguments import add_config_dir, add_overrides
from asr.core.signals import STOP_SIGNALS

log = logging.getLogger(__name__)

SUMMARY = "train a model; the same command again resumes it"
EXAMPLES = [
    "experiment=an4_rnnt data.dir=data/an4 run.dir=runs/an4",
    "finetune.from=nvidia/parakeet-tdt-0.6b-v3 data.dir=data/calls run.dir=runs/calls",
    "experiment=librispeech_960_tdt data.dir=data/librispeech run.dir=runs/tdt trainer.devices=8",
    "--multirun experiment=an4_rnnt data.dir=data/an4 run.dir=runs/sweep optim.lr=2e-3,5e-3 seed=0,1",
    "experiment=an4_tdt optim=adamw --show",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "Hydra overrides; data.dir and run.dir are needed")
    add_config_dir(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="train every combination of KEY=A,B in turn")
    parser.add_argument("--show", action="store_true", help="print every setting and each group's choices, and stop")


def run(arguments: Namespace) -> int:
    from asr.settings.compose import compose, describe

    if arguments.show:
        print(describe("train", ["data.dir=DATA", "run.dir=RUN", *arguments.overrides], arguments.config_dir))
        return 0
    if arguments.multirun:
        return _sweep(arguments)
    config = compose("train", arguments.overrides, arguments.config_dir)

    from asr.training.run import train  # only now, so that a wrong setting is refused at once

    return _exit_status(train(config, arguments.overrides))


def _sweep(arguments: Namespace) -> int:
    """Each run is a command of its own, since Lightning starts a run's other ranks by repeating its command line."""
    from asr.settings.compose import compose
    from asr.settings.sweep import expand_sweep

    runs = expand_sweep(arguments.overrides)
    for overrides in runs:  # a wrong value in the last run is refused before the first
        compose("train", overrides, arguments.config_dir)
    options = [f"--trust={module}" for module in arguments.trust]
    if arguments.config_dir:
        options.append(f"--config-dir={arguments.config_dir}")
    for number, overrides in enumerate(runs, 1):
        log.info("\nrun %d of %d: %s", number, len(runs), shlex.join(overrides))
        if status := _run_to_its_end([sys.executable, "-m", "asr", "train", *options, *overrides]):
            return status
    return 0


def _run_to_its_end(command: list[str]) -> int:
    """A signal to stop goes to the run, which saves first. A terminal sends Ctrl-C to both of us by itself."""
    received = 0

    def pass_on(number: int, _: object) -> None:
        nonlocal received
        received = number
        if number != signal.SIGINT:
            job.send_signal(number)

    with subprocess.Popen(command) as job:
        handlers = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
        try:
            status = job.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return status if status > 0 else _exit_status(-status or received)


def _exit_status(stop_signal: int) -> int:
    return 128 + stop_signal if stop_signal else 0

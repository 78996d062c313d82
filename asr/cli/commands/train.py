"""`asr train`: compose the settings and start or resume a run."""

from argparse import ArgumentParser, Namespace

from asr.cli.arguments import add_overrides

SUMMARY = "train a model; the same command again resumes it"
EXAMPLES = [
    "experiment=an4_rnnt data.dir=data/an4 run.dir=runs/an4",
    "experiment=librispeech_960_tdt data.dir=data/librispeech run.dir=runs/tdt trainer.devices=8",
    "experiment=an4_tdt optim=adamw --show",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "Hydra overrides; data.dir and run.dir are needed")
    parser.add_argument("--show", action="store_true", help="print every setting and each group's choices, and stop")


def run(arguments: Namespace) -> int:
    from asr.settings.compose import compose, describe

    if arguments.show:
        print(describe("train", ["data.dir=DATA", "run.dir=RUN", *arguments.overrides]))
        return 0
    config = compose("train", arguments.overrides)

    from asr.training.run import train  # only now, so that a wrong setting is refused at once

    signal = train(config, arguments.overrides)
    return 128 + signal if signal else 0

"""What each stage of `make gpu-check` runs, and what it must reach."""

import csv
import json
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpu_checks import kit
from gpu_checks.runner import STAGE_SECONDS, CheckError, Runner, Step

TOY = [
    "model.encoder.dim=32",
    "model.encoder.layers=1",
    "model.encoder.subsampling_channels=8",
    "trainer.limit_val_batches=0.05",
    "data.step_seconds=4",
    "data.batch_seconds=4",
    "trainer.max_steps=3",
]
# Well above what the CPU reaches: under 1 for the demo, 6.4 on AN4's dev split, and under 60 for a 4 M model.
WORST_WER = {"demo": 5, "an4": 15, "word pieces": 70}
LOSS_CASES = r"^(pruned RNN-T|exact RNN-T|drop-in rnnt_loss|pruned TDT), (500|8192) pieces, trained-like(, bfloat16)?, "


class Corpora(NamedTuple):
    kit: Path
    an4: Path | None
    librispeech: Path | None


def cuda_tests(runner: Runner, _: Corpora) -> None:
    selections = {
        "kernels": ["tests/losses/test_triton.py", "-k", "test_the_band" if runner.toy else "not compiles"],
        "layers": ["tests/accelerate/test_gpu_layers.py", "-k", "segments" if runner.toy else "cuda"],
        "jobs": ["tests/devices", "-k", "test_live_streams and greedy" if runner.toy else "cuda"],
    }
    for name, selection in selections.items():
        with runner.step(f"tests of the {name}") as step:
            printed = runner.python("-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "-rfs", *selection)
            step.summary = printed.strip().splitlines()[-1]
            if "passed" not in step.summary:
                raise CheckError(f"no test ran\n{printed}")


def whole_jobs(runner: Runner, corpora: Corpora) -> None:
    demo, data, run = (runner.folder / name for name in ("demo", "data", "an4"))
    with runner.step("the demo") as step:
        runner.asr("demo", demo, *TOY * runner.toy)
        step.summary = _checked_wer(runner, demo / "results", "test", WORST_WER["demo"])
    if not _prepare(runner, "an4", corpora.an4, corpora.kit / kit.AN4, data):
        return
    size = [*TOY, "trainer.max_steps=40", "checkpoint.every_n_steps=2"] if runner.toy else ["trainer.max_epochs=20"]
    train = "train", "experiment=an4_rnnt", f"data.dir={data}", f"run.dir={run}", *size
    with runner.step("AN4: train until killed"):
        runner.asr(*train, kill_when=lambda: any(run.glob("checkpoints/step-*.ckpt")))
    with runner.step("AN4: resume") as step:
        if "resuming from" not in (printed := runner.asr(*train)):
            raise CheckError(f"it did not resume\n{printed}")
        _describe_run(step, run)
    with runner.step("AN4: decode") as step:
        runner.asr("decode", run, data, "--splits", "dev", "--out", run / "results", "decoder=modified_beam")
        step.summary = _checked_wer(runner, run / "results", "dev", WORST_WER["an4"])
    with runner.step("AN4: export") as step:
        step.summary = runner.asr("export", run, run / "export").rpartition("; ")[2].strip()


def benchmarks(runner: Runner, _: Corpora) -> None:
    """Each suite has a limit of its own, so that a slow one leaves time for the rest."""
    losses = "^exact RNN-T, 500 pieces, trained-like, batch 1$" if runner.toy else LOSS_CASES + "batch (8|30)"
    suites = [
        ("losses", "loss", losses, 70),
        ("the training step", "train", "float32, default" if runner.toy else "default", 80),
        ("search and transcription", "shape", "", 110),
        ("profile, and speed-ups on and off", "switches", "", 200),
    ]
    for name, suite, only, limit in suites:
        rows = runner.folder / f"{suite}.json"
        options = ["--only", only, "--json", rows, *["--toy"] * runner.toy]
        with runner.step(name) as step:
            printed = runner.python(
                "scripts/benchmark.py", suite, *options, limit=STAGE_SECONDS if runner.toy else limit
            )
            step.summary, step.details = f"{len(json.loads(rows.read_text()))} rows", printed


def word_pieces(runner: Runner, corpora: Corpora) -> None:
    data, run = runner.folder / "data", runner.folder / "run"
    if not _prepare(runner, "librispeech", corpora.librispeech, corpora.kit / kit.LIBRISPEECH, data):
        return
    preset = "experiment=librispeech_100_rnnt", "data.train=[train-clean-5]", "trainer.check_val_every_n_epoch=10"
    size = TOY if runner.toy else ["trainer.max_epochs=50", "optim.lr=3e-3", "trainer.max_time=00:00:05:30"]
    with runner.step("train librispeech_100_rnnt on train-clean-5") as step:
        runner.asr("train", *preset, f"data.dir={data}", f"run.dir={run}", "trainer.log_every_n_steps=10", *size)
        _describe_run(step, run)
        if not (run / "model").exists():
            raise CheckError(f"it had not finished in its time: {step.summary}")
    with runner.step("decode dev-clean") as step:
        runner.asr("decode", run, data, "--splits", "dev-clean", "--out", run / "results")
        step.summary = _checked_wer(runner, run / "results", "dev-clean", WORST_WER["word pieces"])


def _prepare(runner: Runner, kind: str, given: Path | None, packed: Path, data: Path) -> bool:
    with runner.step(f"prepare {kind}") as step:
        source = given.resolve() if given else runner.folder / packed.name
        if not given and not packed.exists():
            step.outcome, step.summary = "skipped", f"give {kind.upper()}=FOLDER, or bring it with make gpu-kit"
            return False
        if not given:
            runner.python("-m", "gpu_checks.kit", packed, source)
        lines = runner.asr("prepare", kind, source, data).splitlines()
        step.summary = "; ".join(line for line in lines if " utterances" in line) + (
            " (from Opus)" if not given else ""
        )
    return step.outcome == "passed"


def _describe_run(step: Step, run: Path) -> None:
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    trained = [row for row in rows if row["loss"]]
    speed = statistics.median(float(row["audio_seconds_per_second"]) for row in trained)
    step.summary = f"{rows[-1]['step']} steps, {speed:,.0f} audio seconds per second, last loss {trained[-1]['loss']}"
    curve = [f"epoch {float(row['epoch']):g}: dev WER {row['dev_wer']}" for row in rows if row["dev_wer"]]
    step.details = "\n".join([(run / "train.log").read_text().strip(), *curve])
    if (run / "bad_batches").exists() or not math.isfinite(float(trained[-1]["loss"])):
        raise CheckError("steps were skipped")


def _checked_wer(runner: Runner, results: Path, split: str, worst: float) -> str:
    entry = json.loads((results / "results.json").read_text())["splits"][split]
    summary = f"{split} WER {entry['wer']:.2f} % on {entry['utterances']} utterances, RTFx {entry['rtfx']:,.0f}"
    if not runner.toy and not (entry["wer"] <= worst and entry["device"].startswith("cuda")):
        raise CheckError(f"{summary} on {entry['device']}; it should be at most {worst} on a GPU")
    return summary


class Stage(NamedTuple):
    title: str
    work: Callable[[Runner, Corpora], None]


STAGES = {
    "a": Stage("CUDA tests", cuda_tests),
    "b": Stage("The demo and AN4", whole_jobs),
    "c": Stage("Benchmarks", benchmarks),
    "d": Stage("Word pieces at full size", word_pieces),
}

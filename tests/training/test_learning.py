"""Training from scratch, on a task that cannot be learnt unless the transducer's gradient reaches the encoder's blocks.

A word is a low and a high tone, in some order, with a pause between them. The pause is longer than anything that the
subsampling sees, and new blocks pass their input through. So without trained blocks no frame knows the word.
"""

import numpy as np
import pytest
import soundfile
from jobs import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tones import train_arguments

from asr.cli import main
from asr.training.reporting import COLUMNS

LOW, HIGH = 500, 2500
WORDS = {"A": (LOW, LOW), "B": (LOW, HIGH), "C": (HIGH, LOW), "D": (HIGH, HIGH)}
RATE = 16_000
SETTINGS = [
    "data.train=[train]",
    "data.dev=[dev]",
    "tokenizer.vocab_size=11",
    "loss.ctc_weight=0",  # it would train the encoder by itself
    "data.spec_augment.time_masks=0",
    "data.speeds=[1.0]",
    "data.batch_seconds=8",
    "model.frontend.bins=16",
    "data.spec_augment.frequency_masks=0",
    "model.encoder.kernel=9",
    "model.encoder.dropout=0",
    "model.joint.dim=64",
    "optim.lr=2e-2",
    "trainer.max_steps=250",
    "trainer.check_val_every_n_epoch=100",
]


def speak_pairs(words, rng):
    time = np.arange(RATE * 60 // 1000) / RATE
    parts = [np.zeros(rng.integers(1000, 3000))]
    for word in words:
        first, second = (0.3 * np.sin(2 * np.pi * pitch * time) * np.hanning(len(time)) for pitch in WORDS[word])
        parts += [first, np.zeros(RATE * 100 // 1000), second, np.zeros(rng.integers(4000, 5000))]
    samples = np.concatenate(parts)
    return samples + rng.normal(0, 0.003, len(samples))


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0), ["audio,text,split"]
    for index, split in enumerate(["train"] * 160 + ["dev"] * 40):
        words = rng.choice(list(WORDS), rng.integers(1, 4), replace=False)
        soundfile.write(folder / f"{index}.wav", speak_pairs(words, rng), RATE)
        rows.append(f"{index}.wav,{' '.join(words)},{split}")
    (folder / "pairs.csv").write_text("\n".join(rows))
    assert main(["prepare", "table", str(folder / "pairs.csv"), str(folder / "data")]) == 0
    return folder / "data"


def final_wer(run):
    wer = metrics(run, "dev_wer")
    return wer[max(wer)]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["pruned_rnnt", "pruned_tdt"])
def test_a_run_learns_and_logs(tmp_path, pairs, asr_command, loss):
    asr_command(*train_arguments(pairs, tmp_path, *SETTINGS, f"loss={loss}"))
    assert final_wer(tmp_path) <= 10
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for column in set(COLUMNS) - {"step", "epoch", "loss_ctc", "loss_consistency", "training_seconds"}:
        logged = {event.step: event.value for event in board.Scalars(column)}
        assert logged and logged == pytest.approx(metrics(tmp_path, column), rel=1e-4)
    stored = {path.name for path in (tmp_path / "model").iterdir()}
    assert stored == {"config.yaml", "model.safetensors", "tokenizer.model"}


@pytest.mark.slow
def test_the_task_is_not_learnt_without_the_blocks_gradient(tmp_path, pairs, asr_command):
    asr_command(*train_arguments(pairs, tmp_path, *SETTINGS, "finetune.freeze=[encoder.blocks]"))
    assert final_wer(tmp_path) >= 40

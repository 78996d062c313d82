"""A toy language in which each word is a tone, and a model small enough to learn it in seconds."""

import numpy as np
import soundfile

from asr.settings.compose import compose, plain
from asr.store.model_folder import build_network
from asr.text.tokenizer import Tokenizer

PITCHES = {"DO": 400, "RE": 900, "MI": 1800, "FA": 3200}
CORPUS_SIZES = {"train-clean-5": 96, "dev-clean": 7, "test-clean": 9, "test-other": 5}
SMALL = [
    "data=mini_librispeech",
    "checkpoint.every_n_steps=200",
    "model.encoder.dim=32",
    "model.encoder.layers=1",
    "model.encoder.heads=2",
    "model.encoder.kernel=5",
    "model.encoder.subsampling_channels=8",
    "model.predictor.dropout=0",
    "tokenizer.kind=bpe",
    "tokenizer.vocab_size=17",
    "data.batch_seconds=8",
    "data.spec_augment.frequency_width=2",
    "data.spec_augment.time_masks=1",
    "data.spec_augment.warp=0",
    "data.spec_augment.colour=0",
    "data.speeds=[0.97,1.03]",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "trainer.enable_progress_bar=false",
]
LEARNS = [
    "optim.lr=1e-2",
    "data.silence_seconds=0.5",
    "model.encoder.subsampling=8",
    "model.joint.dim=128",
    "trainer.max_epochs=30",
    "trainer.check_val_every_n_epoch=15",
]
STREAMS = ["model.frontend.style=online", "model.encoder.chunks=[1,2,4,0]", "model.encoder.left_context=6"]
# make_toys.py trains toys/NAME with LEARNS and these settings.
TOYS = {"rnnt": ["loss=pruned_rnnt"], "tdt": ["loss=pruned_tdt"], "streaming": STREAMS}


def speak(text, rate=16_000, seed=0):
    rng = np.random.default_rng(seed)
    parts = [np.zeros(rate // 10)]
    for word in text.split():
        time = np.arange(round(rng.uniform(0.12, 0.16) * rate)) / rate
        parts += [0.3 * np.sin(2 * np.pi * PITCHES[word] * time) * np.hanning(len(time)), np.zeros(rate // 10)]
    samples = np.concatenate(parts)
    return (samples + rng.normal(0, 0.003, len(samples))).astype(np.float32)


def write_librispeech(root, sizes):
    rng = np.random.default_rng(0)
    for speaker, (split, size) in enumerate(sizes.items(), 1):
        chapter = root / "LibriSpeech" / split / str(speaker) / "7"
        chapter.mkdir(parents=True)
        texts = {f"{speaker}-7-{i:04}": " ".join(rng.choice(list(PITCHES), rng.integers(1, 6))) for i in range(size)}
        for key, text in texts.items():
            soundfile.write(chapter / f"{key}.flac", speak(text, seed=rng.integers(1 << 30)), 16_000)
        (chapter / f"{speaker}-7.trans.txt").write_text("".join(f"{key} {text}\n" for key, text in texts.items()))
    return root


def train_arguments(data, run, *overrides):
    return ["train", *SMALL, f"data.dir={data}", f"run.dir={run}", *overrides]


def untrained(*overrides):
    """(config, tokenizer, network) of the small model."""
    config = compose("train", train_arguments("DATA", "RUN", *overrides)[1:])
    tokenizer = Tokenizer.train(list(PITCHES), "bpe", 17)
    return config, tokenizer, build_network(plain(config.model), tokenizer.size).eval()

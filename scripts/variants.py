"""Train and decode each loss and predictor with one experiment's encoder, data and epochs, and print the table.

Finished rows are kept in OUT, so the same command again goes on from there. A run's weights are deleted once scored.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from asr import accelerate
from asr.audio.reading import read_utterance
from asr.core.files import read_text, write_json
from asr.core.markdown import markdown_table
from asr.core.records import Utterance
from asr.data.batch_source import Share
from asr.data.corpus import Corpus
from asr.decoding import GreedySearch
from asr.inference import Recognizer
from asr.inference.options import Options
from asr.models import Transducer
from asr.scoring import score
from asr.scoring.transcripts import write_transcripts
from asr.settings.compose import compose, instantiate, plain, train_settings
from asr.settings.schema import Train
from asr.store import open_model
from asr.text.tokenizer import Tokenizer
from asr.training import finetune
from asr.training.loader import Sampler, make_loader
from asr.training.memory import AUTOCAST, peak_bytes
from asr.training.step import batch_losses, cached_losses, training_device, training_precision
from asr.training.training_set import TrainingSet, read_splits

VARIANTS = {
    "CTC": "loss=ctc loss.ctc_weight=1",
    "RNN-T, full": "loss=rnnt",
    "RNN-T, pruned": "loss=pruned_rnnt",
    "RNN-T, pruned, LSTM": "loss=pruned_rnnt model/predictor=lstm",
    "Modified, pruned": "loss=pruned_modified",
    "Constrained, pruned": "loss=pruned_constrained",
    "Multi-blank, pruned": "loss=pruned_multiblank",
    "HAT, pruned": "loss=pruned_hat",
    "TDT, full": "loss=tdt",
    "TDT, band 5": "loss=pruned_tdt loss.band=5",
    "TDT, band 8": "loss=pruned_tdt loss.band=8",
}
SEARCHED_TOGETHER = 64


class CountingSearch(GreedySearch):
    """Scores one frame at a time, so each row that reaches the joint is one that greedy search needs."""

    calls = 0

    def new_batch(self, *arguments: Any) -> Any:
        batch = super().new_batch(*arguments)
        batch.window = 1
        return batch

    def decide(self, batch: Any, scored: Any) -> None:
        self.calls += len(scored.symbols)
        super().decide(batch, scored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("split", help="to score")
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="for `asr train`")
    parser.add_argument("--only", action="append", choices=VARIANTS, help="train just this one; can be repeated")
    parser.add_argument("--keep", action="store_true", help="keep the weights")
    arguments, rows = parser.parse_intermixed_args(), {}
    for name, own in VARIANTS.items():
        folder = arguments.out / name.lower().replace(",", "").replace(" ", "-")
        if not (folder / "row.json").exists() and name in (arguments.only or VARIANTS):
            settings = [*arguments.overrides, *own.split(), f"run.dir={folder}"]
            subprocess.run([sys.executable, "-m", "asr", "train", *settings], check=True)
            write_json(folder / "row.json", measure(folder, arguments.split))
            for weights in () if arguments.keep else ("checkpoints", "model"):
                shutil.rmtree(folder / weights)
        if (folder / "row.json").exists():
            rows[name] = json.loads(read_text(folder / "row.json"))
    print(table(rows))


def measure(run: Path, split: str) -> dict[str, Any]:
    config = train_settings([str(run / "train.yaml")])
    stored, corpus = open_model(run), Corpus(Path(config.data.dir))
    network, tokenizer, utterances = stored.build(), stored.tokenizer, corpus.read(split)
    network.to(training_device(config.trainer))
    *_, last = csv.DictReader(read_text(run / "metrics.csv").splitlines())
    row = {"minutes": float(last["training_seconds"]) / 60, "megabytes": step_bytes(config, network, tokenizer) / 1e6}

    frozen = finetune.cached_encoder(network, config)
    options = Options(precision=frozen.precision, cache_dir=config.finetune.cache) if frozen else None
    accelerate.for_inference(network)
    greedy, beam = (
        Recognizer(network, tokenizer, plain(compose("decode", [f"decoder={name}"]).decoder), own)
        for name, own in (("greedy", options), ("modified_beam", None))
    )
    frames = [greedy.encoder([read_utterance(utterance)])[0] for utterance in utterances]
    audio = sum(utterance.duration for utterance in utterances)
    for name, search in ("greedy", greedy.search), ("beam", beam.search):
        decode(search, frames[:SEARCHED_TOGETHER], utterances[:SEARCHED_TOGETHER], tokenizer)  # loads the kernels
        began = time.perf_counter()
        texts = decode(search, frames, utterances, tokenizer)
        row[f"{name}_rtfx"] = audio / (time.perf_counter() - began)
        row[name] = score({utterance.id: utterance.text for utterance in utterances}, texts).as_dict()  # type: ignore[assignment]
        write_transcripts(run / f"{split}.{name}.tsv", texts)
    if network.topology.has_joint:
        decode(counter := CountingSearch(network), frames, utterances, tokenizer)
        row["calls_per_second"] = counter.calls / audio
    return row


def step_bytes(config: Train, network: Transducer, tokenizer: Tokenizer) -> int:
    """The most that tensors add in the steps that a run takes first, which are its most demanding."""
    finetune.freeze(accelerate.for_training(network.train()), config.finetune.freeze)
    data = TrainingSet(config, read_splits(Corpus(Path(config.data.dir)), config.data.train, "train"), tokenizer)
    frozen, dtype = finetune.cached_encoder(network, config), AUTOCAST.get(training_precision(config.trainer))
    losses: Any = cached_losses if frozen else batch_losses

    def step(batch: Any) -> None:
        batch.audio = batch.audio.to(network.device)
        with torch.autocast(network.device.type, dtype, enabled=dtype is not None):
            parts = losses(
                network, frozen or instantiate(config.data.spec_augment), instantiate(config.loss), batch, 1.0
            )
        parts.total.sum().backward()

    batches = zip(range(3), make_loader(Sampler(data, 0, 0, Share(0, 1, 1))), strict=False)
    return max(peak_bytes(lambda batch=batch: step(batch), network.device) for _, batch in batches)  # type: ignore[misc]


def decode(
    search: Any, frames: list[torch.Tensor], utterances: Sequence[Utterance], tokenizer: Tokenizer
) -> dict[str, str]:
    texts = []
    for first in range(0, len(frames), SEARCHED_TOGETHER):
        for best, *_ in search.decode(frames[first : first + SEARCHED_TOGETHER]):
            texts.append(tokenizer.text(best.tokens))
    return {utterance.id: text for utterance, text in zip(utterances, texts, strict=True)}


def table(rows: dict[str, Any]) -> str:
    lines = [
        ["Variant", "Greedy WER %", "Beam 4", "Training, min", "Step, MB", "Joint calls", "Search RTFx, greedy / beam"]
    ]
    for name, row in rows.items():
        interval = "{:.2f} ({:.2f} to {:.2f})".format(row["greedy"]["wer"], *row["greedy"]["wer_interval"])
        costs = (
            f"{row['minutes']:.1f}",
            f"{row['megabytes']:,.0f}",
            f"{calls:.1f}" if (calls := row.get("calls_per_second")) else "-",
        )
        speeds = " / ".join(f"{float(format(row[key], '.2g')):,.0f}" for key in ("greedy_rtfx", "beam_rtfx"))
        lines.append([name, interval, f"{row['beam']['wer']:.2f}", *costs, speeds])
    return markdown_table(lines)


if __name__ == "__main__":
    main()

"""Train the peer for a given time: NeMo's Conformer with k2's pruned loss and AdamW. Run it with .peers/bin/python.

It takes an experiment's sizes, pieces, batches, masks, schedule and weight average, and writes OUT/metrics.csv.
"""

import argparse
import csv
import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from benchmarks.peer_models import NemoModel
from torch.optim.swa_utils import AveragedModel

from asr.core.records import Utterance
from asr.data.augment import WaveformAugment
from asr.data.batch_source import Share
from asr.data.batches import BatchOrder
from asr.data.corpus import Corpus
from asr.data.loading import BatchReader
from asr.decoding import GreedySearch
from asr.scoring import score
from asr.settings.compose import train_settings
from asr.settings.schema import Train
from asr.text.tokenizer import Tokenizer
from asr.training.loader import Sampler, make_loader
from asr.training.optim import Schedule
from asr.training.step import training_device, training_precision
from asr.training.training_set import TrainingSet, make_tokenizer, read_splits
from asr.training.validation import dev_subset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="as for `asr train`")
    parser.add_argument("--minutes", type=float, required=True, help="of training, not counting dev WER")
    parser.add_argument("--checks", type=int, default=10, help="how often dev WER is measured")
    arguments = parser.parse_intermixed_args()
    config = train_settings(["optim=adamw", *arguments.overrides, f"run.dir={arguments.out}"])
    corpus = Corpus(Path(config.data.dir))
    utterances = read_splits(corpus, config.data.train, "train")
    data = TrainingSet(config, utterances, make_tokenizer(config.tokenizer, utterances))
    dev = dev_subset(read_splits(corpus, config.data.dev, "dev"), config.trainer.limit_val_batches)
    arguments.out.mkdir(parents=True, exist_ok=True)
    train(config, data, dev, arguments.minutes * 60, arguments.checks, arguments.out / "metrics.csv")


def train(config: Train, data: TrainingSet, dev: list[Utterance], seconds: float, checks: int, log: Path) -> None:
    torch.manual_seed(config.seed)
    optim = config.optim
    device = training_device(config.trainer)
    precision = training_precision(config.trainer)
    model = result = NemoModel(config, data.tokenizer.size, device).to(device)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": optim.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    optimizer, schedule = torch.optim.AdamW(groups, betas=optim.betas, fused=True), Schedule(optim.warmup, optim.decay)
    average = AveragedModel(model, use_buffers=True)
    batches = (batch for epoch in itertools.count() for batch in make_loader(Sampler(data, epoch, 0, Share(0, 1, 1))))
    spent, step, checked, losses = 0.0, 0, 0, []
    with log.open("w", buffering=1) as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["step", "epoch", "loss", "dev_wer", "training_seconds"])
        while spent < seconds:
            began, batch, done = time.perf_counter(), next(batches), spent / seconds
            batch.audio = batch.audio.to(device)
            for group in optimizer.param_groups:
                group["lr"] = optim.lr * schedule(done)
            with torch.autocast(device.type, torch.bfloat16, enabled="bf16" in precision):
                loss = model(batch, band=config.loss.band, warm=min(done / config.loss.warmup, 1.0)) * batch.weights[0]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(
                model.parameters(), config.trainer.gradient_clip_val or torch.inf, error_if_nonfinite=True
            )
            optimizer.step()
            optimizer.zero_grad()
            if done > 1 - optim.average:
                average.update_parameters(model)
                result = average.module  # type: ignore[assignment]
            losses.append(loss.item())
            spent, step = spent + time.perf_counter() - began, step + 1
            if (due := int(spent / seconds * checks)) > checked:
                figures = step / data.epoch_length(0), sum(losses) / len(losses), wer(result, data.tokenizer, dev)
                table.writerow([step, *(f"{figure:.6g}" for figure in (*figures, spent))])
                checked, losses = due, []


@torch.no_grad()
def wer(model: NemoModel, tokenizer: Tokenizer, utterances: Sequence[Utterance]) -> float:
    """By greedy search."""
    reader, search, texts = BatchReader(tokenizer, WaveformAugment()), GreedySearch(model.eval()), {}
    ordered = sorted(utterances, key=lambda utterance: utterance.duration)
    for first in range(0, len(ordered), 8):
        group = ordered[first : first + 8]
        batch = reader[BatchOrder(group, [1.0] * len(group), 0, 1.0)]
        batch.audio = batch.audio.to(model.device)
        frames = [model.to_joint[0](row[:length]) for row, length in zip(*model.encode(batch), strict=True)]
        for utterance, (best,) in zip(group, search.decode(frames), strict=True):
            texts[utterance.id] = tokenizer.text(best.tokens)
    model.train()
    return score({utterance.id: utterance.text for utterance in utterances}, texts).wer


if __name__ == "__main__":
    main()

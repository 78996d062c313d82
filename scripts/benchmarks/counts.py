"""What a GPU would be asked to do, counted on the stand-in device: operators, and waits of the host for the device."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lightning
import numpy as np
import soundfile
import torch
from stand_in import DEVICE, Record, imitating_cuda_features, standing_in
from stand_in.device import HOST, RECORD
from torch import Tensor

from asr.accelerate import gpu
from asr.accelerate.converters import compile_block
from asr.accelerate.swap import swap_classes
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.prepare import prepare
from asr.data.sources import Source
from asr.inference.options import build_search
from asr.models.attention import Context
from asr.models.packing import Packing
from asr.settings.compose import compose, config_dir, plain, train_settings
from asr.store.model_folder import build_network
from asr.text.tokenizer import Tokenizer
from asr.training.run import train
from benchmarks.measure import Bench, Row

PRESET = "experiment=librispeech_960_rnnt"
TOY = ["model.encoder.layers=1", "model.encoder.dim=32"]
CLIP_SECONDS = 0.2  # the counts hardly depend on the batch, and Triton's interpreter is slow
REPLAY_LAUNCHES = 11  # in place of the blocks' operators: two graphs, and nine copies into and out of them
BATCH_SECONDS = 300
UTTERANCES, FRAMES, LABELS_PER_FRAME = 8, 64, 0.2


def run(bench: Bench) -> Iterator[Row]:
    logging.getLogger("asr").addHandler(logging.NullHandler())
    settings = [PRESET, *TOY * bench.toy]
    if bench.wants(case := "training step, librispeech_960_rnnt", 1):
        record, in_blocks = _training_step(settings)
        launches = record.operators.total() - in_blocks + REPLAY_LAUNCHES
        yield _row(case, record, steps=1) | {"launches": launches, "all_operators": dict(record.operators)}
    if bench.wants(case := "compiling, an epoch", 1):
        yield {"case": case} | _compilations(bench, settings)
    for decoder in sorted(
        path.stem for path in config_dir().glob("decoder/*.yaml") if path.stem not in ("base", "lm_beam")
    ):
        if bench.wants(case := f"search step, {decoder}", UTTERANCES):
            yield _row(case, *_search(bench, settings, decoder))


def _row(case: str, record: Record, steps: int) -> Row:
    return {
        "case": case,
        "operators": round(record.operators.total() / steps, 1),
        "waits": round(record.waits.total() / steps, 2),
        "steps": steps,
        "all_waits": dict(record.waits),
    }


class StepCounter(lightning.Callback):
    """Keeps the record of one whole turn of the training loop: the second, since the first sets things up."""

    class Done(Exception):
        pass

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        blocks = module.network.encoder.blocks
        blocks.register_forward_pre_hook(lambda _, inputs: self._pass_edge(inputs[0]))
        blocks.register_forward_hook(lambda _, inputs, output: self._pass_edge(output))

    def _pass_edge(self, rows: Tensor) -> None:
        """Note the count here, now and when the backward pass comes by."""
        self.edges.append(RECORD.operators.total())
        rows.register_hook(lambda _: self.edges.append(RECORD.operators.total()))

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx == 2:
            in_blocks = sum(self.edges[1::2]) - sum(self.edges[::2])
            raise self.Done(copy.deepcopy(RECORD), in_blocks)  # before Lightning moves the model back
        RECORD.clear()
        self.edges: list[int] = []


def _training_step(settings: list[str]) -> tuple[Record, int]:
    """Through `asr train` itself, as late in a run: with both views. Also how many operators the blocks have."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng, clips = Path(scratch), np.random.default_rng(0), []
        for index in range(4):
            audio = folder / f"{index}.flac"
            soundfile.write(audio, rng.normal(0, 0.1, round(CLIP_SECONDS * SAMPLE_RATE)), SAMPLE_RATE)
            clips.append(Utterance(str(index), str(audio), "AB"))
        prepare("table", Source({"train": clips}), folder / "data")
        data = [f"data.dir={folder / 'data'}", "data.train=[train]", "data.dev=[]", f"run.dir={folder / 'run'}"]
        sizes = [f"data.step_seconds={CLIP_SECONDS}", f"data.batch_seconds={CLIP_SECONDS}", "loss.consistency_start=0"]
        counter = f"trainer.callbacks={{_target_:{__name__}.StepCounter}}"
        loop = [f"trainer.accelerator={DEVICE.type}", "trainer.enable_progress_bar=false", counter]
        config = compose("train", [*settings, *data, *sizes, *loop])
        with standing_in(triton=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # the interpreter's NumPy takes log(0)
            try:
                train(config)
            except StepCounter.Done as done:
                return done.args[0], done.args[1]
    raise RuntimeError("the run ended before its third step")


def _compilations(bench: Bench, settings: list[str]) -> Row:
    """The graphs that PyTorch's compiler asks for, as the blocks meet each batch of an epoch. None is built or run."""
    graphs = []

    def count_only(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return lambda *values: [next(x for x in values if isinstance(x, Tensor) and x.grad_fn) * 1]

    encoder: Any = build_network(plain(train_settings(settings).model), 500).encoder
    batches = _batches(sorted(clip.seconds for clip in bench.corpus))
    with imitating_cuda_features(), torch.autocast("cpu"):
        swap_classes(encoder.modules(), gpu.layers(HOST))
        for block in encoder.blocks:
            compile_block(block, count_only)
        for seconds in batches:
            lengths = encoder.output_length((100 * torch.tensor(seconds)).long())
            packing = Packing(lengths, int(lengths.max()), HOST)
            rows = torch.zeros(len(packing.to_rows.source), encoder.dim, requires_grad=True).bfloat16()
            positions = encoder.blocks.first.attention.positions(packing, rows.dtype)
            encoder.blocks(rows, Context(packing, positions, packing.valid[:, None, None]))
    return {"compilations": len(graphs), "batches": len(batches)}


def _batches(ascending: list[float]) -> list[list[float]]:
    batches: list[list[float]] = [[]]
    for seconds in ascending:
        if seconds * (len(batches[-1]) + 1) > BATCH_SECONDS:
            batches.append([])
        batches[-1].append(seconds)
    return batches


def _search(bench: Bench, settings: list[str], decoder: str) -> tuple[Record, int]:
    """The record of a batch, and its steps: calls of the joint, or frames for CTC."""
    torch.manual_seed(0)
    model = plain(compose("train", [*settings, "model.encoder.layers=1", "data.dir=D", "run.dir=R"]).model)
    tokenizer = Tokenizer.train(bench.texts[:200], "unigram", 500)
    network: Any = build_network(model, tokenizer.size).eval().requires_grad_(False)
    # The first hidden unit stands for the blank, which wins unless a frame switches that unit off.
    network.joint.output.weight[-1, 0] = 1
    network.joint.predictor_projection.weight[0], network.joint.predictor_projection.bias[0] = 0, 0
    frames = torch.randn(UTTERANCES, FRAMES, network.joint.output.in_features)
    frames[..., 0] = 20 * (torch.rand(UTTERANCES, FRAMES) > LABELS_PER_FRAME)
    chosen = plain(compose("decode", [f"decoder={decoder}"]).decoder)
    chosen |= {"max_symbols": 1} if "max_symbols" in chosen else {}  # so that such a frame writes one label
    with standing_in() as record, patch.object(network.to(DEVICE), "join", wraps=network.join) as join:
        search = build_search(chosen, network, tokenizer)[0]
        batch = list((frames[..., : tokenizer.size + 1] if search.reads_ctc else frames).to(DEVICE))
        record.clear()
        search.decode(batch)
    return record, join.call_count or FRAMES

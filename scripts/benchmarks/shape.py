"""Transcription and search with a model of Parakeet's shape, for a machine that cannot download its weights.

The weights are random. Each side's joint is planted to write a label every third frame, which is about the rate of
speech, so all take the same number of steps. Beam search is timed on that one sharp path, which flatters it.
"""

import importlib.util
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from asr import accelerate
from asr.audio.reading import Samples
from asr.core.devices import has_bfloat16
from asr.core.records import SAMPLE_RATE
from asr.inference import Recognizer
from asr.inference.options import Options
from asr.models import LogMel
from asr.models.packing import valid_frames
from asr.settings.compose import compose, plain
from asr.store.model_folder import build_network
from asr.text.tokenizer import Tokenizer
from benchmarks.measure import Bench, Row

PIECES, BINS, LABEL, DURATION = 8192, 128, 5, 3
ENCODER = {"dim": 1024, "layers": 24, "heads": 8, "kernel": 9, "subsampling": 8, "subsampling_channels": 256}
TOY_ENCODER = ENCODER | {"dim": 32, "layers": 1, "subsampling_channels": 8}
PARAKEET = [
    "loss=tdt",
    "loss.ctc_weight=0",
    "model/predictor=lstm",
    "model.predictor.dim=640",
    "model.predictor.layers=2",
    "model.joint.dim=640",
    "model.frontend.style=parakeet",
    f"model.frontend.bins={BINS}",
    "model.encoder.positions=relative",
    "model.encoder.conv_norm=batch",
]
BATCHES = {"cuda": (1024, 128, 1), "cpu": (8, 1)}
PEER_BATCH = {"cuda": 64, "cpu": 8}


def run(bench: Bench) -> Iterator[Row]:
    sizes, device = TOY_ENCODER if bench.toy else ENCODER, bench.device
    precision = "bfloat16" if has_bfloat16(device) else "float32"
    overrides = [*PARAKEET, *(f"model.encoder.{key}={value}" for key, value in sizes.items())]
    model = plain(compose("train", ["data.dir=DATA", "run.dir=RUN", *overrides]).model)
    with device:
        network: Any = build_network(model, PIECES)
    _plant(network.joint.output)
    accelerate.for_inference(network.to(device))
    tokenizer = Tokenizer.train(bench.texts[:100], "char", PIECES)  # only LABEL is ever written

    def recognizer(decoder: str) -> Recognizer:
        settings = plain(compose("decode", [f"decoder={decoder}"]).decoder)
        return Recognizer(network, tokenizer, settings, Options(precision=precision))

    greedy, peers = recognizer("greedy"), {}
    if importlib.util.find_spec("transformers"):
        peers["transformers"] = _transformers(sizes, device)
    if has_nemo := importlib.util.find_spec("nemo") and not bench.toy:
        from benchmarks.nemo_peer import NemoParakeet, NemoSearch

        peers["NeMo"] = NemoParakeet(network, None)

    for batch in (2,) if bench.toy else BATCHES[device.type]:
        rng = np.random.default_rng(0)
        lengths = sorted(round((1 if bench.toy else clip.seconds) * SAMPLE_RATE) for clip in bench.clips(batch))
        # The noise swells and fades, or it would be left out as a pause.
        clips = [(rng.normal(0, 0.1, n) * np.sin(np.arange(n) / 2000)).astype(np.float32) for n in lengths]
        audio, frames = {"audio_seconds": sum(lengths) / SAMPLE_RATE}, greedy.encoder(clips)
        for decoder in ("greedy", "modified_beam"):
            if bench.wants(case := f"search, Parakeet's shape, {decoder}", batch):
                search = recognizer(decoder).search
                theirs = partial(NemoSearch(network, 4 if "beam" in decoder else None), frames) if has_nemo else None
                yield bench.compare(case, batch, "NeMo", partial(_labels, search, frames), theirs) | audio
        if bench.wants(case := f"transcribe, Parakeet's shape, {precision}", batch):
            ours = partial(_letters, greedy, clips)
            if not peers:
                yield bench.compare(case, batch, "", ours, None) | audio
            for name, peer in peers.items():
                yield (
                    bench.compare(case, batch, name, ours, partial(_peer_labels, peer, clips, device, precision))
                    | audio
                )


@torch.no_grad()
def _plant(output: nn.Linear) -> None:
    output.weight.zero_()
    output.bias.zero_()
    output.bias[LABEL], output.bias[PIECES + 1 + DURATION] = 30, 30


def _labels(search: Any, frames: list[torch.Tensor]) -> list[list[int]]:
    return [[token.label for token in hypotheses[0].tokens] for hypotheses in search.decode(frames)]


def _letters(recognizer: Recognizer, clips: Sequence[Samples]) -> list[int]:
    """How many labels each clip got. Each is one letter."""
    return [len(result.text) for result in recognizer.transcribe(clips)]


def _peer_labels(peer: Any, clips: Sequence[Samples], device: torch.device, precision: str) -> list[int]:
    size = PEER_BATCH[device.type]
    with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16"):
        return [row.count(LABEL) for first in range(0, len(clips), size) for row in peer(clips[first : first + size])]


def _transformers(sizes: dict[str, int], device: torch.device) -> Any:
    """It gets our front end, since its own runs on the CPU."""
    import transformers

    encoder = transformers.ParakeetEncoderConfig(
        hidden_size=sizes["dim"],
        num_hidden_layers=sizes["layers"],
        intermediate_size=4 * sizes["dim"],
        subsampling_conv_channels=sizes["subsampling_channels"],
        num_mel_bins=BINS,
        scale_input=False,
    )
    with device:
        model = transformers.ParakeetForTDT(transformers.ParakeetTDTConfig(encoder_config=encoder)).eval()
    _plant(model.joint.head)
    frontend, durations = LogMel("parakeet", BINS).to(device), list(range(PIECES + 1, model.joint.head.out_features))

    @torch.inference_mode()
    def transcribe(clips: Sequence[Samples]) -> list[list[int]]:
        audio = pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True).to(device)
        features, lengths = frontend(audio, torch.tensor([len(clip) for clip in clips]))
        valid = valid_frames(lengths, features.shape[1], device).long()
        start = {"decoder_start_token_id": PIECES, "suppress_tokens": durations, "return_dict_in_generate": True}
        end = {"eos_token_id": 0, "pad_token_id": 0}  # without these, a finished row goes on repeating its label
        return model.generate(input_features=features, attention_mask=valid, **start, **end).sequences.tolist()

    return transcribe

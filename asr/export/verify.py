"""An exported folder against the PyTorch network that it came from."""

import importlib.util
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from torch import Tensor

from asr.audio.reading import Samples, read_audio
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE
from asr.export.sherpa import flush_samples, open_in_sherpa, sherpa_texts
from asr.inference import Recognizer, open_recognizer
from asr.models import Transducer
from asr.models.cache import Cache
from asr.scoring import character_errors
from asr.store.exported import ExportedNetwork
from asr.text.tokenizer import WORD_START

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # the difference's norm, as a share of the output's
INT8_TOLERANCE = 0.5
PREDICTOR_STEPS = 6
SPEECH = Path(__file__).parents[1] / "data/demo_corpus/ljspeech.opus"
CLIP_SECONDS = 4
TEXT_TOLERANCE = 0.2  # of the characters
AGREEING_SHARE = 0.9  # of the labels' probabilities inside sherpa-onnx
STREAMED_FRAMES = 390  # of a clip's 400; a live stream has not yet finished the last few


class WrongEncoderError(InputError):
    """The exported encoder fails, or gives other frames than PyTorch's."""


def check_export(network: Transducer, folder: Path) -> float:
    """The largest relative difference. Raises if any is over the tolerance."""
    differences = _differences(network, folder)
    for where, difference in differences:
        if not difference <= TOLERANCE:
            error = WrongEncoderError if where.startswith("encoder") else InputError
            raise error(f"the exported {where} differs from PyTorch by {difference:.2g}; nothing was written")
    return max(difference for _, difference in differences)


def check_int8(network: Transducer, folder: Path) -> float:
    """The encoder's median difference. On noise, rounding can tip a deep network into quite another output."""
    found = [difference for where, difference in _differences(network, folder) if where.startswith("encoder ")]
    if not (np.isfinite(found).all() and (median := float(np.median(found))) <= INT8_TOLERANCE):
        raise InputError(f"in int8 the encoder differs from PyTorch by {np.median(found):.2g}; nothing was written")
    return median


@torch.inference_mode()
def _differences(network: Transducer, folder: Path) -> list[tuple[str, float]]:
    return [
        (where, float((ours - theirs).norm() / ours.norm()) if ours.shape == theirs.shape else torch.inf)
        for where, ours, theirs in _outputs(network, ExportedNetwork(folder))
    ]


def check_text(network: Transducer, folder: Path, in_sherpa: bool) -> None:
    """From waveform to text: through our search, and inside sherpa-onnx if that is installed.

    The audio may be foreign to the model, which makes close calls common, so a few characters may differ.
    """
    exported = open_recognizer(folder)
    clips = [np.pad(clip, (0, flush_samples(exported.options.chunk_ms))) for clip in _probes()]
    original = Recognizer(network, exported.tokenizer, exported.decoder, exported.options)
    expected, found = ([result.text for result in side.transcribe(clips)] for side in (original, exported))
    if _differ(expected, found):
        raise InputError(f"the export writes {found} where PyTorch writes {expected}; nothing was written")
    if not (in_sherpa and importlib.util.find_spec("sherpa_onnx")):
        return
    del exported  # or a large model would be in memory three times
    streams = bool(original.options.chunk_ms)
    sherpa = open_in_sherpa(folder, streams, ctc=not network.topology.has_joint)
    can_compare = not network.frontend.is_centred and (streams or network.topology.has_joint)
    if can_compare and not _hears_the_same(sherpa, original, clips):
        raise InputError("the model hears other features in sherpa-onnx; nothing was written")
    if not streams:  # sherpa-onnx hears each clip whole, where `transcribe` may cut it
        expected = [
            original.tokenizer.text(best.tokens) for best, *_ in original.search.decode(original.encoder(clips))
        ]
    if _differ(expected, found := sherpa_texts(sherpa, clips)):
        log.warning("on the check's audio, sherpa-onnx writes %.200s where we write %.200s", found, expected)


def _probes() -> list[Samples]:
    """Bundled speech, and a rising and a falling tone that cross every mel filter."""
    time = np.arange(CLIP_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 0.003, len(time))
    sweep = 0.3 * np.sin(np.pi * 7900 * time**2 / CLIP_SECONDS) * np.sin(4 * np.pi * time) ** 4 + noise
    speech = [read_audio(SPEECH, start=start, duration=CLIP_SECONDS) for start in (0, 20, 40)]
    return [*speech, sweep.astype(np.float32), sweep[::-1].astype(np.float32)]


def _differ(expected: list[str], found: list[str]) -> bool:
    return sum(map(character_errors, expected, found)) > TEXT_TOLERANCE * sum(map(len, expected)) + 3


def _hears_the_same(sherpa: Any, original: Recognizer, clips: list[Samples]) -> bool:
    """A live stream shows its features. Offline, the probabilities of all the labels that it writes betray them."""
    agree: list[bool] = []
    for clip in clips:
        stream = sherpa.create_stream()
        stream.accept_waveform(SAMPLE_RATE, clip)
        if original.options.chunk_ms:
            features = original.network.frontend(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))[0][0]
            heard = features[:STREAMED_FRAMES]
            agree.append(np.allclose(heard.flatten(), stream.get_frames(0, len(heard)), atol=0.02))
        else:
            sherpa.decode_stream(stream)
            ours = _log_probs_along(stream.result, original, clip)
            agree += np.isclose(ours, stream.result.ys_log_probs, atol=2e-3, rtol=0.02).tolist()
    return sum(agree) >= AGREEING_SHARE * len(agree)


@torch.inference_mode()
def _log_probs_along(result: Any, original: Recognizer, clip: Samples) -> list[float]:
    """What our network gives each label of sherpa-onnx's `result`, on its frame and after the labels before it.

    Following its path, and not our own search's, keeps the two comparable after a close call.
    """
    network = original.network
    labels = {piece.replace(WORD_START, " "): label for label, piece in enumerate(original.tokenizer.pieces)}
    (frames,) = original.encoder([clip])
    state = network.initial_state(1)
    label = network.vocab_size  # the blank
    log_probs = []
    for piece, seconds in zip(result.tokens, result.timestamps, strict=True):
        predicted, state = network.predict(torch.tensor([label]), state)
        frame = min(round(seconds / original.frame_seconds), len(frames) - 1)
        logits = network.join(frames[frame, None], predicted)[0, : network.vocab_size + 1]
        label = labels.get(piece, int(logits[:-1].argmax()))  # it rewrites a byte's piece as that byte
        log_probs.append(float(logits.log_softmax(0)[label]))
    return log_probs


def _as_exported(network: Transducer, frames: Tensor) -> Tensor:
    return frames if network.topology.has_joint else frames.log_softmax(2)


def _outputs(network: Transducer, exported: ExportedNetwork) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Every remainder of the subsampling factor, one frame and a long clip, each alone and in a padded batch."""
    rng = torch.Generator().manual_seed(0)
    for batch in (1, 3):
        caches = [Cache(side.initial_cache(batch)) for side in (network, exported) if exported.chunks]
        chunks = [size * network.subsampling for size in (*exported.chunks * 3, 1, 50, 3)]
        for length in chunks if exported.chunks else (1, *range(96, 96 + network.subsampling), 446):
            noise = torch.randn(batch, length, network.frontend.bins, generator=rng)
            inputs = noise * network.feature_std + network.feature_mean, torch.linspace(length, 1, batch).long()
            if exported.chunks:
                frames = _as_exported(network, network.encode_chunk(*inputs, caches[0]))
                their_frames = exported.encode_chunk(*inputs, caches[1])
                yield f"encoder on {batch} chunks of {length} frames", frames, their_frames
                continue
            (frames, lengths) = network.encode(*inputs)
            frames = _as_exported(network, frames)
            try:
                (their_frames, their_lengths) = exported.encode(*inputs)
            except (Fail, InvalidArgument, RuntimeException):
                raise WrongEncoderError(
                    f"the exported encoder fails at {batch} x {length} frames, since its forward fixes a size when it "
                    "is traced; nothing was written"
                ) from None
            yield f"encoder at {batch} x {length} frames", frames, their_frames
            yield f"encoder's length at {batch} x {length} frames", lengths.double(), their_lengths.double()

        if not network.topology.has_joint:
            continue
        tokens = torch.full((batch,), network.vocab_size)
        state = network.initial_state(batch)
        their_state = exported.initial_state(batch)
        for step in range(PREDICTOR_STEPS):
            output, state = network.predict(tokens, state)
            their_output, their_state = exported.predict(tokens, their_state)
            yield f"decoder at batch {batch}", output, their_output
            yield f"joiner at batch {batch}", network.join(frames[:, 0], output), exported.join(frames[:, 0], output)
            if step % 3 == 0:  # and repeats in between
                tokens = torch.randint(network.vocab_size, (batch,), generator=rng)

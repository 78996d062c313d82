"""A transducer's three graphs, or CTC's one.

sherpa-onnx binds their tensors by position; docs/export.md lists them.
"""

import shutil
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from asr.models import Transducer
from asr.models.cache import FRAMES_DONE, KEYS, Cache, StreamState
from asr.models.encoder import subsampled

GRAPHS = ("encoder.onnx", "decoder.onnx", "joiner.onnx")
LARGE_WEIGHTS = "encoder.weights"
ONE_FILE_BYTES = 1_900_000_000  # a protobuf file holds 2 GB
OPSET = 17


class Graph(nn.Module):
    def __init__(self, network: Transducer) -> None:
        super().__init__()
        self.network = network

    def output(self, frames: Tensor) -> Tensor:
        """The layout has a transducer's frames as [N, H, T], and CTC's log-probabilities as [N, T, labels + 1]."""
        return frames.transpose(1, 2) if self.network.topology.has_joint else frames.log_softmax(2)


class EncoderGraph(Graph):
    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.network.encode(features.transpose(1, 2), lengths)
        return self.output(frames), lengths


class StreamingEncoderGraph(Graph):
    """The layout's caches are [N, layers, left, 2 * dim] for attention, [N, 1, 1, X] for the rest, and a count."""

    def forward(
        self, features: Tensor, lengths: Tensor, keys: Tensor, rest: Tensor, done: Tensor
    ) -> tuple[Tensor, ...]:
        empty = self.network.initial_cache(1)
        key_names, other_names = _names_by_place(empty)
        state = {FRAMES_DONE: done} | dict(zip(key_names, keys.unbind(1), strict=True))
        parts = rest.flatten(1).split([int(empty[name].numel()) for name in other_names], 1)
        for name, part in zip(other_names, parts, strict=True):
            state[name] = part.reshape(-1, *empty[name].shape[1:])
        cache = Cache(state)
        frames = self.network.encode_chunk(features.transpose(1, 2), lengths, cache)
        return self.output(frames), subsampled(lengths, self.network.subsampling), *in_layout(cache.state)


def in_layout(state: StreamState) -> tuple[Tensor, Tensor, Tensor]:
    """A stream's `state` as the layout's three caches."""
    key_names, other_names = _names_by_place(state)
    keys = torch.stack([state[name] for name in key_names], 1)
    rest = torch.cat([state[name].flatten(1) for name in other_names], 1)
    return keys, rest[:, None, None], state[FRAMES_DONE]


def _names_by_place(state: StreamState) -> tuple[list[str], list[str]]:
    """The names that go into the layout's first cache, and those that go into its second."""
    key_names = [name for name in state if name.endswith(KEYS)]
    return key_names, [name for name in state if name not in (*key_names, FRAMES_DONE)]


class DecoderGraph(Graph):
    """The layout has two float states [layers, N, hidden]. A stateless predictor keeps its history in the first."""

    def forward(self, tokens: Tensor, lengths: Tensor, *slots: Tensor) -> tuple[Tensor, ...]:
        likes = self.network.initial_state(1)
        state = tuple(
            slot.transpose(0, 1).reshape(-1, *like.shape[1:]).to(like.dtype)
            for slot, like in zip(slots, likes, strict=False)
        )
        output, state = self.network.predict(tokens[:, 0].long(), state)
        after = [part.float().reshape(-1, *state_shape(self.network)).transpose(0, 1) for part in state]
        return output[..., None], lengths.clone(), *after, *(slot.clone() for slot in slots[len(after) :])


class JoinerGraph(Graph):
    def forward(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return self.network.join(encoder[..., 0], predictor[..., 0])[:, None, None]


def state_shape(network: Transducer) -> tuple[int, int]:
    """(layers, hidden) of each of the two state slots."""
    layers, hidden = torch.atleast_2d(network.initial_state(1)[0][0]).shape
    return int(layers), int(hidden)


def sherpa_obstacle(network: Transducer, chunk: int) -> str | None:
    """Why sherpa-onnx would decode this model wrongly, if it would."""
    topology = network.topology
    if network.frontend.style not in (["online", "nemo"] if chunk else ["librosa", "parakeet", "nemo"]):
        wanted = "'online' to stream" if chunk else "'librosa' offline"
        return f"it computes the features of the front end {wanted}, and this model's is '{network.frontend.style}'"
    if chunk and topology.kind == "tdt":
        return "it has no streaming search for TDT"
    if topology.hat or topology.kind not in ("rnnt", "tdt", "ctc"):
        return f"it has no search for {'HAT' if topology.hat else topology.kind} models"
    if topology.durations != tuple(range(len(topology.durations))):
        return "it takes TDT's durations to be 0, 1, 2 and so on"
    return None


def write_graphs(network: Transducer, folder: Path, chunk: int, traces_encoder: bool = True) -> None:
    """With a `chunk` size in encoder frames the encoder streams; with 0 it hears whole clips.

    An encoder that is not traced goes through `torch.export`.
    """
    has_joint = network.topology.has_joint
    features = torch.randn(2, network.frontend.bins, 64)
    lengths = torch.tensor([64, 37])
    batch = {0: "N"}
    scratch = folder / "scratch"
    scratch.mkdir()  # a large encoder is first written as one file per weight
    inputs = {"features": (features, {0: "N", 2: "T"}), "lengths": (lengths, batch)}
    outputs = {"frames": {0: "N", 2 if has_joint else 1: "frames"}, "frame_lengths": batch}
    metadata = dict[str, object]()
    if chunk:
        names = "cache_last_channel", "cache_last_time", "cache_last_channel_len"
        for name, cache in zip(names, in_layout(network.initial_cache(2)), strict=True):
            inputs[name] = (cache, batch)
            outputs[f"next_{name}"] = batch
            metadata |= {f"{name}_dim{axis}": size for axis, size in enumerate(cache.shape) if axis}
        metadata["window_size"] = metadata["chunk_shift"] = chunk * network.subsampling
    encoder_graph = StreamingEncoderGraph(network) if chunk else EncoderGraph(network)
    (_trace if traces_encoder else _export)(encoder_graph, inputs, outputs, scratch / "encoder.onnx")
    if has_joint:
        _write_decoder_and_joiner(network, folder)
        metadata["pred_rnn_layers"], metadata["pred_hidden"] = state_shape(network)
    known_type = "EncDecRNNTBPEModel" if has_joint else "EncDecHybridRNNTCTCBPEModel" if chunk else "EncDecCTCModelBPE"

    metadata |= {
        # Without a type that it knows, sherpa-onnx refuses the model and does not decode it wrongly.
        "model_type": "asr-transducer" if sherpa_obstacle(network, chunk) else known_type,
        "vocab_size": network.vocab_size + (not has_joint and not chunk),  # only offline CTC counts the blank
        "subsampling_factor": network.subsampling,
        "feat_dim": network.frontend.bins,
        "normalize_type": "per_feature" if network.frontend.normalises_per_utterance else "NA",
        "url": f"asr-transducer/{network.topology.kind}",  # sherpa-onnx looks for "tdt" here
    }
    if chunk and sherpa_obstacle(network, chunk):  # its streaming code ignores the type, but needs this
        del metadata["window_size"]
    encoder = onnx.load(scratch / "encoder.onnx")
    shutil.rmtree(scratch)
    onnx.helper.set_model_props(encoder, {key: str(value) for key, value in metadata.items()})
    too_large = sum(parameter.nbytes for parameter in network.encoder.parameters()) > ONE_FILE_BYTES
    onnx.save(encoder, folder / "encoder.onnx", save_as_external_data=too_large, location=LARGE_WEIGHTS)
    if too_large:  # ONNX lets only its owner read it
        shutil.copymode(folder / "encoder.onnx", folder / LARGE_WEIGHTS)


def _write_decoder_and_joiner(network: Transducer, folder: Path) -> None:
    layers, hidden = state_shape(network)
    token = torch.ones(2, 1, dtype=torch.int32)
    slot = torch.zeros(layers, 2, hidden)
    joint = torch.randn(2, network.joint.encoder_projection.out_features, 1)
    batch = {0: "N"}
    slots = {1: "N"}
    _trace(
        DecoderGraph(network),
        {"token": (token, batch), "length": (token[:, 0], batch), "state0": (slot, slots), "state1": (slot + 0, slots)},
        {"prediction": batch, "next_length": batch, "next_state0": slots, "next_state1": slots},
        folder / "decoder.onnx",
    )
    _trace(
        JoinerGraph(network),
        {"frame": (joint, batch), "prediction": (joint + 1, batch)},
        {"logits": batch},
        folder / "joiner.onnx",
    )


Axes = dict[int, str]


def _trace(graph: Graph, inputs: dict[str, tuple[Tensor, Axes]], outputs: dict[str, Axes], path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # the tracer warns of what `check_export` then tests
        torch.onnx.export(
            graph.eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()} | outputs,
            opset_version=OPSET,
            dynamo=False,
        )


def _export(graph: Graph, inputs: dict[str, tuple[Tensor, Axes]], outputs: dict[str, Axes], path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph.eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=tuple(axes for _, axes in inputs.values()),
            dynamo=True,
            verbose=False,
        )

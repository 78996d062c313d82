"""NeMo's Conformer family as a config and weights for our own network, whether NeMo or transformers named them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.errors import InputError, name_some
from asr.core.pages import MappedFiles
from asr.store.model_folder import StoredModel
from asr.text.tokenizer import Tokenizer

MOST_LAYERS = 256

NAMES = {  # theirs: ours, applied in order
    r"^encoder\.layers": "encoder.blocks",
    r"norm_feed_forward1": "feed_forward_in.norm",
    r"norm_feed_forward2": "feed_forward_out.norm",
    r"feed_forward1": "feed_forward_in",
    r"feed_forward2": "feed_forward_out",
    r"linear1": "expand",
    r"linear2": "output",
    r"norm_self_att": "attention.norm",
    r"self_attn\.(relative_k_proj|linear_pos)": "attention.project_distance",
    r"self_attn\.(?:([qkv])_proj|linear_([qkv]))": r"attention.project_\1\2",
    r"self_attn\.(o_proj|linear_out)": "attention.output",
    r"self_attn\.(pos_)?bias_u": "attention.content_bias",
    r"self_attn\.(pos_)?bias_v": "attention.distance_bias",
    r"conv\.pointwise_conv1": "convolution.expand",
    r"conv\.depthwise_conv": "convolution.depthwise",
    r"conv\.(batch_)?norm": "convolution.depthwise_norm",
    r"conv\.pointwise_conv2": "convolution.output",
    r"norm_conv": "convolution.norm",
    r"norm_out": "norm",
    r"subsampling\.layers\.(\d)\.(depthwise|pointwise)_conv": r"subsample.\2.\1",
    r"(subsampling\.layers|pre_encode\.conv)\.0|subsampling\.conv_in": "subsample.first",
    r"(subsampling\.layers|pre_encode\.conv)\.2": "subsample.depthwise.0",
    r"(subsampling\.layers|pre_encode\.conv)\.3": "subsample.pointwise.0",
    r"(subsampling\.layers|pre_encode\.conv)\.[45]": "subsample.depthwise.1",
    r"(subsampling\.layers|pre_encode\.conv)\.6": "subsample.pointwise.1",
    r"subsampling\.linear|pre_encode\.out": "subsample.output",
    r"^(ctc_head|(ctc_)?decoder\.decoder_layers\.0)": "ctc",
    r"^(encoder_projector|joint\.enc\b)": "joint.encoder_projection",
    r"^(decoder\.decoder_projector|joint\.pred\b)": "joint.predictor_projection",
    r"^decoder\.prediction\.embed": "predictor.embedding",
    r"^decoder\.(prediction\.dec_rnn\.)?": "predictor.",
    r"^joint\.(head|joint_net\.\d)": "joint.output",
}
NOT_WEIGHTS = ("preprocessor.", "spec_augmentation.")
BIASED = re.compile(r"blocks\..*\.(expand|output|project|depthwise)\.weight")


@dataclass(frozen=True)
class Heads:
    """What follows the encoder. With no `kind` of transducer, that is CTC alone, and the sizes are unused."""

    kind: str = "ctc"
    has_ctc: bool = True
    durations: Sequence[int] = ()
    predictor_dim: int = 640
    predictor_layers: int = 1
    joint_dim: int = 640
    activation: str = "relu"


@dataclass(frozen=True)
class Architecture:
    bins: int
    normalises: bool  # each utterance's features
    scales_input: bool  # of the first block, by the root of `dim`
    dim: int
    layers: int
    attention_heads: int
    kernel: int
    expansion: int
    dropout: float
    conv_norm: str
    subsampling: int
    subsampling_channels: int
    heads: Heads
    separable: bool = True
    chunks: Sequence[int] | None = None
    left_context: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.layers <= MOST_LAYERS, f"{self.layers} layers")
        require(self.subsampling in (4, 8), f"subsampling by {self.subsampling}")
        require(self.heads.activation in ("relu", "tanh"), f"the joint activation {self.heads.activation}")
        require(not (self.chunks and self.normalises), "a streaming encoder on features normalised by utterance")

    def config(self) -> dict[str, Any]:
        """Our `model` group."""
        heads = self.heads
        encoder = _part(
            "Conformer",
            dim=self.dim,
            layers=self.layers,
            heads=self.attention_heads,
            kernel=self.kernel,
            subsampling=self.subsampling,
            subsampling_channels=self.subsampling_channels,
            expansion=self.expansion,
            dropout=self.dropout,
            positions="relative",
            conv_norm=self.conv_norm,
            chunks=self.chunks,
            left_context=self.left_context,
        )
        if self.chunks or not self.separable:
            encoder |= _part("NemoConformer", separable=self.separable)
        style = "parakeet" if self.normalises else "nemo"
        return {
            "_target_": "asr.models.Transducer",
            "frontend": {"_target_": "asr.models.LogMel", "style": style, "bins": self.bins},
            "topology": {"kind": heads.kind, "durations": list(heads.durations), "hat": False},
            "trivial_head": False,
            "ctc_head": heads.has_ctc,
            "encoder": encoder,
            "predictor": _part("LSTMPredictor", dim=heads.predictor_dim, layers=heads.predictor_layers, dropout=0.1),
            "joint": _part("FeedForwardJoint", dim=heads.joint_dim, activation=heads.activation),
        }


class UnsupportedError(InputError):
    """Its message is the feature that a model has and our network has not."""


def require(is_supported: object, feature: str) -> None:
    if not is_supported:
        raise UnsupportedError(feature)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Turns what goes wrong in reading someone's config or weights into one message."""
    try:
        yield
    except UnsupportedError as error:
        raise InputError(f"{source} cannot be imported: it has {error}") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"the model in {source} is damaged: {error!r}") from None


def imported(architecture: Architecture, theirs: dict[str, Tensor], tokenizer: Tokenizer, source: Path) -> StoredModel:
    weights = _renamed(theirs)
    _reshape(weights, architecture, tokenizer.size)
    model = StoredModel(architecture.config(), tokenizer, weights, source)
    unknown = sorted(weights.keys() - model.build_empty().state_dict().keys())
    require(not unknown, f"the weights {name_some(unknown)}")
    return model


def _part(name: str, **settings: Any) -> dict[str, Any]:
    return {"_target_": f"asr.models.{name}", "_partial_": True, **settings}


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    ours = {}
    for name, value in theirs.items():
        if not name.startswith(NOT_WEIGHTS):
            for pattern, replacement in NAMES.items():
                name = re.sub(pattern, replacement, name)
            ours[name] = value.float() if value.is_floating_point() else value
    return ours


def _reshape(weights: dict[str, Tensor], architecture: Architecture, labels: int) -> None:
    """In place."""
    mapped = MappedFiles()
    for name in [name for name in weights if ".project_q." in name]:  # ours is one layer
        parts = [weights.pop(name.replace("project_q", f"project_{part}")) for part in "qkv"]
        weights[name.replace("project_q", "project")] = torch.cat(parts)
        for part in parts:
            mapped.release(part)
    for name, value in list(weights.items()):
        if name.endswith(("content_bias", "distance_bias")):
            weights[name] = value[:, None].clone()  # the layers may share one
        elif name.endswith("convolution.depthwise.weight"):
            weights[name] = value[..., None]
        elif value.ndim > 2 and set(value.shape[2:]) == {1}:  # convolutions of width 1 are linear layers here
            weights[name] = value.flatten(1)
        if BIASED.search(name):  # some have none in their blocks
            weights.setdefault(name.removesuffix("weight") + "bias", torch.zeros(len(value)))

    scale = architecture.dim**0.5 if architecture.scales_input else 1.0
    output = "encoder.subsample.output"  # its columns run channel by channel, ours bin by bin
    by_channel = weights[f"{output}.weight"].unflatten(1, (architecture.subsampling_channels, -1))
    weights[f"{output}.weight"] = by_channel.transpose(1, 2).flatten(1) * scale
    weights[f"{output}.bias"] = weights[f"{output}.bias"] * scale
    embedding = weights.get("predictor.embedding.weight")
    if embedding is not None and len(embedding) == labels:  # with no row for the blank, the first input is zero
        weights["predictor.embedding.weight"] = F.pad(embedding, (0, 0, 0, 1))
    weights["feature_mean"] = torch.zeros(architecture.bins)
    weights["feature_std"] = torch.ones(architecture.bins)

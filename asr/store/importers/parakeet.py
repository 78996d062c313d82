"""NVIDIA's Parakeet TDT, in the layout of its Hugging Face repository, as a config and weights for our own network."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from sentencepiece import sentencepiece_model_pb2
from torch import Tensor

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.store.model_folder import StoredModel
from asr.store.shards import load_weights
from asr.text.tokenizer import Tokenizer

FILES = ["config.json", "tokenizer.json"]  # beside the weights

NAMES = {  # theirs: ours, applied in order
    r"^encoder\.layers": "encoder.blocks",
    r"norm_feed_forward1": "feed_forward_in.norm",
    r"norm_feed_forward2": "feed_forward_out.norm",
    r"feed_forward1": "feed_forward_in",
    r"feed_forward2": "feed_forward_out",
    r"linear1": "expand",
    r"linear2": "output",
    r"norm_self_att": "attention.norm",
    r"self_attn\.relative_k_proj": "attention.project_distance",
    r"self_attn\.q_proj": "attention.project",
    r"self_attn\.o_proj": "attention.output",
    r"self_attn\.bias_u": "attention.content_bias",
    r"self_attn\.bias_v": "attention.distance_bias",
    r"conv\.pointwise_conv1": "convolution.expand",
    r"conv\.depthwise_conv": "convolution.depthwise",
    r"conv\.norm": "convolution.depthwise_norm",
    r"conv\.pointwise_conv2": "convolution.output",
    r"norm_conv": "convolution.norm",
    r"norm_out": "norm",
    r"subsampling\.layers\.0": "subsample.first",
    r"subsampling\.layers\.2": "subsample.depthwise.0",
    r"subsampling\.layers\.3": "subsample.pointwise.0",
    r"subsampling\.layers\.5": "subsample.depthwise.1",
    r"subsampling\.layers\.6": "subsample.pointwise.1",
    r"subsampling\.linear": "subsample.output",
    r"^encoder_projector": "joint.encoder_projection",
    r"^decoder\.decoder_projector": "joint.predictor_projection",
    r"^decoder\.": "predictor.",
    r"^joint\.head": "joint.output",
}
BIASED = re.compile(r"blocks\..*\.(expand|output|project|depthwise)\.weight")


def load_parakeet(folder: Path) -> StoredModel:
    try:
        theirs = json.loads(read_text(folder / "config.json"))
        if theirs.get("model_type") != "parakeet_tdt" or theirs["encoder_config"]["scale_input"]:
            raise InputError(f"{folder} holds a '{theirs.get('model_type')}' model that is not like Parakeet TDT v3")
        weights = _rename(load_weights(folder), theirs["encoder_config"])
        tokenizer = _tokenizer(json.loads(read_text(folder / "tokenizer.json")))
        return StoredModel(_config(theirs), tokenizer, weights, folder)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the model in {folder} is damaged: {error!r}") from None


def _config(theirs: dict[str, Any]) -> dict[str, Any]:
    def part(name: str, **settings: Any) -> dict[str, Any]:
        return {"_target_": f"asr.models.{name}", "_partial_": True, **settings}

    encoder = theirs["encoder_config"]
    dim = theirs["decoder_hidden_size"]
    return {
        "_target_": "asr.models.Transducer",
        "frontend": {"_target_": "asr.models.LogMel", "style": "parakeet", "bins": encoder["num_mel_bins"]},
        "topology": {"kind": "tdt", "durations": theirs["durations"], "hat": False},
        "trivial_head": False,
        "ctc_head": False,
        "encoder": part(
            "Conformer",
            dim=encoder["hidden_size"],
            layers=encoder["num_hidden_layers"],
            heads=encoder["num_attention_heads"],
            kernel=encoder["conv_kernel_size"],
            subsampling=encoder["subsampling_factor"],
            subsampling_channels=encoder["subsampling_conv_channels"],
            expansion=encoder["intermediate_size"] // encoder["hidden_size"],
            dropout=encoder["dropout"],
            positions="relative",
            conv_norm="batch",
        ),
        "predictor": part("LSTMPredictor", dim=dim, layers=theirs["num_decoder_layers"], dropout=0.1),
        "joint": part("FeedForwardJoint", dim=dim, activation=theirs["hidden_act"]),
    }


def _rename(theirs: dict[str, Tensor], encoder: dict[str, Any]) -> dict[str, Tensor]:
    ours = {"feature_mean": torch.zeros(encoder["num_mel_bins"]), "feature_std": torch.ones(encoder["num_mel_bins"])}
    for their_name, value in theirs.items():
        if re.search(r"\.[kv]_proj", their_name):
            continue
        name = their_name
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        if ".q_proj" in their_name:  # ours is one layer
            value = torch.cat([theirs[their_name.replace("q_proj", f"{part}_proj")] for part in "qkv"])
        elif name.endswith(("content_bias", "distance_bias")):
            value = value[:, None]
        elif name.endswith("convolution.depthwise.weight"):
            value = value[..., None]
        elif name == "encoder.subsample.output.weight":  # its columns run channel by channel, ours bin by bin
            value = value.unflatten(1, (encoder["subsampling_conv_channels"], -1)).transpose(1, 2).flatten(1)
        elif "pointwise" in their_name or ".pointwise." in name:  # convolutions of width 1 are linear layers here
            value = value.flatten(1) if value.ndim > 1 else value
        ours[name] = value.float() if value.is_floating_point() else value
    for name in [name for name in ours if BIASED.search(name)]:  # it has none in its blocks
        ours.setdefault(name.removesuffix("weight") + "bias", torch.zeros(len(ours[name])))
    return ours


def _tokenizer(theirs: dict[str, Any]) -> Tokenizer:
    """The SentencePiece model that `tokenizer.json` was converted from: its pieces are in the order of their merges."""
    proto: Any = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    proto.normalizer_spec.name = "identity"
    whole = {token["content"] for token in theirs["added_tokens"]}
    kinds = proto.SentencePiece
    for piece, index in sorted(theirs["model"]["vocab"].items(), key=lambda item: item[1]):
        kind = kinds.USER_DEFINED if piece in whole else kinds.NORMAL
        proto.pieces.add(
            piece=piece, score=-index, type=kinds.UNKNOWN if piece == theirs["model"]["unk_token"] else kind
        )
    return Tokenizer(proto.SerializeToString())

"""NVIDIA's Parakeet and Nemotron models, in the layout in which transformers saves them."""

import json
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.store.importers.conformers import Architecture, Heads, imported, naming, require
from asr.store.model_folder import StoredModel
from asr.store.shards import load_weights
from asr.text.tokenizer import Tokenizer

FILES = ["config.json", "tokenizer.json"]  # beside the weights

STREAMING = "nemotron_asr_streaming"
KINDS = {"parakeet_ctc": "ctc", "parakeet_rnnt": "rnnt", "parakeet_tdt": "tdt", STREAMING: "rnnt"}
ONLY_VALUES = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}
TRAINED_CHUNKS = {70: [14, 7, 2, 1]}  # by left context; the config names only one of them


def load_parakeet(folder: Path) -> StoredModel:
    architecture = read_architecture(folder)
    with naming(folder):
        tokenizer = _tokenizer(json.loads(read_text(folder / "tokenizer.json")))
        return imported(architecture, load_weights(folder), tokenizer, folder)


def read_architecture(folder: Path) -> Architecture:
    with naming(folder):
        theirs = json.loads(read_text(folder / "config.json"))
        kind = theirs.get("model_type")
        if kind not in KINDS:
            raise InputError(f"{folder} holds a '{kind}' model; those that can be imported are {', '.join(KINDS)}")
        encoder = theirs["encoder_config"]
        for key, value in ONLY_VALUES.items():
            require(encoder.get(key, value) == value, f"{key}={encoder.get(key)}")
        left_context = chunks = None
        if kind == STREAMING:
            left_context = encoder["sliding_window"] - 1
            usual = encoder["default_num_lookahead_tokens"] + 1
            chunks = list(dict.fromkeys([usual, *TRAINED_CHUNKS.get(left_context, [])]))
        return Architecture(
            bins=encoder["num_mel_bins"],
            normalises=kind != STREAMING,
            scales_input=encoder["scale_input"],
            dim=encoder["hidden_size"],
            layers=encoder["num_hidden_layers"],
            attention_heads=encoder["num_attention_heads"],
            kernel=encoder["conv_kernel_size"],
            expansion=encoder["intermediate_size"] // encoder["hidden_size"],
            dropout=encoder["dropout"],
            conv_norm="layer" if kind == STREAMING else "batch",
            subsampling=encoder["subsampling_factor"],
            subsampling_channels=encoder["subsampling_conv_channels"],
            heads=_heads(theirs, KINDS[kind]),
            chunks=chunks,
            left_context=left_context,
        )


def _heads(theirs: dict[str, Any], kind: str) -> Heads:
    blank = theirs["pad_token_id" if kind == "ctc" else "blank_token_id"]
    require(blank == theirs["vocab_size"] - 1, "a blank that is not the last label")
    if kind == "ctc":
        return Heads()
    return Heads(
        kind=kind,
        has_ctc=False,
        durations=theirs["durations"] if kind == "tdt" else (),
        predictor_dim=theirs["decoder_hidden_size"],
        predictor_layers=theirs["num_decoder_layers"],
        joint_dim=theirs["decoder_hidden_size"],
        activation=theirs["hidden_act"],
    )


def _tokenizer(theirs: dict[str, Any]) -> Tokenizer:
    """The SentencePiece model that `tokenizer.json` was converted from. BPE's pieces are in the order of its merges."""
    model = theirs["model"]
    proto: Any = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    proto.normalizer_spec.name = "identity"
    if model.get("type") == "Unigram":
        scores = dict(model["vocab"])
        unknown = model["vocab"][model["unk_id"]][0]
    else:
        proto.trainer_spec.model_type = proto.trainer_spec.BPE
        scores = {piece: -index for piece, index in sorted(model["vocab"].items(), key=lambda item: item[1])}
        unknown = model["unk_token"]
    whole = {token["content"] for token in theirs["added_tokens"]}
    kinds = proto.SentencePiece
    for piece, score in scores.items():
        kind = kinds.USER_DEFINED if piece in whole else kinds.NORMAL
        proto.pieces.add(piece=piece, score=score, type=kinds.UNKNOWN if piece == unknown else kind)
    return Tokenizer(proto.SerializeToString())

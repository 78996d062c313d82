"""conf/decode.yaml as objects: the search with its scorers, and how the encoder runs."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from asr.core.devices import has_bfloat16, has_int8
from asr.core.errors import InputError
from asr.decoding import Fusion, Restricted, Search, SearchModel
from asr.decoding.fusion import Scorer
from asr.lm.hotwords import Hotwords, read_hotwords
from asr.lm.scorers import load_scorer
from asr.settings.compose import instantiate
from asr.settings.schema import ENCODER_PRECISIONS
from asr.text.scripts import labels_outside
from asr.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

BFLOAT16_FROM_WEIGHTS = 50_000_000  # a smaller encoder spends too little of its time on products to gain


@dataclass(frozen=True)
class Options:
    """The settings of conf/decode.yaml, apart from the `decoder` group."""

    nbest: int = 1
    precision: str = "float32"  # or "auto", until `for_device` has chosen
    chunk_ms: int | None = None
    cache_dir: str | None = None
    language: str | None = None

    def __post_init__(self) -> None:
        if not ENCODER_PRECISIONS.allows(self.precision):
            raise InputError(f"precision is {ENCODER_PRECISIONS.words}, got {self.precision}")

    def for_device(self, device: torch.device, weights: int = 0) -> "Options":
        """These options in a precision that `device` has, for an encoder of so many `weights`."""
        usual = "bfloat16" if weights >= BFLOAT16_FROM_WEIGHTS and has_bfloat16(device) else "float32"
        if self.precision == "auto":
            return replace(self, precision=usual)
        has_instructions = {"bfloat16": has_bfloat16, "int8": has_int8}.get(self.precision)
        if has_instructions and not has_instructions(device):
            log.warning("%s has no fast route on %s, so the encoder runs in %s", self.precision, device, usual)
            return replace(self, precision=usual)
        return self


@dataclass(frozen=True)
class FusionSettings:
    """The keys of conf/decoder/base.yaml that say what a beam search adds to the model's score."""

    lm: str | None
    lm_weight: float
    ilm_weight: float
    hotwords: str | None
    hotword_weight: float
    blank_penalty: float
    length_bonus: float
    lm_strict: bool = False  # earlier runs stored their settings without it

    def __post_init__(self) -> None:
        for key in (field.name for field in fields(self) if field.type is float):
            value = getattr(self, key)
            if not (isinstance(value, int | float) and math.isfinite(value)):
                raise InputError(f"decoder.{key} must be a finite number, got {value}")
        if self.lm_strict and not self.lm:
            raise InputError("decoder=lm_beam and decoder.lm_strict need an LM; add decoder.lm=FILE")

    def build(self, tokenizer: Tokenizer, earlier: Fusion | None = None) -> Fusion:
        """Files are read, unless their scorers are in `earlier`, a fusion of the same files with other weights."""
        loaded = {name: scorer for name, (scorer, _) in earlier.scorers.items()} if earlier else {}
        scorers: dict[str, tuple[Scorer, float]] = {}
        if self.lm and self.lm_weight:
            lm = loaded.get("lm") or load_scorer(Path(self.lm), tokenizer, self.lm_strict)
            scorers["lm"] = lm, self.lm_weight
        if self.hotwords:
            hotwords = loaded.get("hotwords") or _load_hotwords(Path(self.hotwords), tokenizer)
            scorers["hotwords"] = hotwords, self.hotword_weight
        return Fusion(
            scorers, ilm_weight=self.ilm_weight, blank_penalty=self.blank_penalty, length_bonus=self.length_bonus
        )


def build_search(
    decoder: Mapping[str, Any],
    model: SearchModel,
    tokenizer: Tokenizer,
    language: str | None = None,
    earlier: Fusion | None = None,
) -> tuple[Search, Fusion | None]:
    """The search that `decoder`, a file of conf/decoder as plain values, names. A greedy one has no `Fusion`.

    `earlier` is as for `FusionSettings.build`.
    """
    if language is not None:
        model = Restricted(model, labels_outside(tokenizer, language))
    arguments = dict(decoder)
    if "lm" not in arguments:
        return instantiate(arguments, _partial_=True)(model=model), None
    keys = [field.name for field in fields(FusionSettings) if field.name in arguments]
    settings = FusionSettings(**{key: arguments.pop(key) for key in keys})
    fusion = settings.build(tokenizer, earlier)
    return instantiate(arguments, _partial_=True)(model=model, fusion=fusion), fusion


def _load_hotwords(path: Path, tokenizer: Tokenizer) -> Hotwords:
    phrases = read_hotwords(path)
    try:
        return Hotwords(phrases, tokenizer)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

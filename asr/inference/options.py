"""conf/decode.yaml as objects: the search with its scorers, and how the encoder runs."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asr.core.errors import InputError
from asr.decoding import Fusion, Search, SearchModel
from asr.lm.hotwords import Hotwords, read_hotwords
from asr.lm.ngram import load_scorer
from asr.settings.compose import instantiate
from asr.text.tokenizer import Tokenizer

WEIGHTS = ("lm_weight", "hotword_weight", "ilm_weight", "blank_penalty", "length_bonus")


@dataclass(frozen=True)
class Options:
    nbest: int = 1
    precision: str = "float32"
    chunk_ms: int | None = None
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16"):
            raise InputError(f"precision is float32 or bfloat16, got {self.precision}")


def build_search(decoder: dict[str, Any], model: SearchModel, tokenizer: Tokenizer) -> tuple[Search, Fusion | None]:
    """A search that fuses nothing has no `Fusion`."""
    if "lm" not in decoder:
        return instantiate(decoder, _partial_=True)(model=model), None
    own = {key: value for key, value in decoder.items() if key not in (*WEIGHTS, "lm", "hotwords")}
    for key in WEIGHTS:
        if not (isinstance(decoder[key], int | float) and math.isfinite(decoder[key])):
            raise InputError(f"decoder.{key} must be a finite number, got {decoder[key]}")
    scorers: dict[str, Any] = {}
    if decoder["lm"] and decoder["lm_weight"]:
        scorers["lm"] = load_scorer(Path(decoder["lm"]), tokenizer), decoder["lm_weight"]
    if decoder["hotwords"]:
        phrases = read_hotwords(Path(decoder["hotwords"]))
        try:
            scorers["hotwords"] = Hotwords(phrases, tokenizer), decoder["hotword_weight"]
        except InputError as error:
            raise InputError(f"{decoder['hotwords']}: {error}") from None
    fusion = Fusion(scorers, decoder["ilm_weight"], decoder["blank_penalty"], decoder["length_bonus"])
    return instantiate(own, _partial_=True)(model=model, fusion=fusion), fusion

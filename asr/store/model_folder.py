"""The model folder: weights, a config and a tokenizer. Opening one runs no code that it names."""

import errno
import hashlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asr import models
from asr.core.errors import InputError
from asr.core.files import atomic, check_version, read_text
from asr.settings.compose import instantiate
from asr.store.guard import check_classes, check_model_config, check_model_shape
from asr.store.shards import WEIGHTS, load_weights
from asr.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
MODEL = "model"  # its name inside a run folder
CONFIG = "config.yaml"
TOKENIZER = "tokenizer.model"


class _Uninitialised(TorchFunctionMode):
    """Drawing normal weights, even on the meta device, imports PyTorch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is torch.nn.init.normal_ else func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class StoredModel:
    """A model from any source. None exists whose config could run code."""

    config: dict[str, Any]  # the `model` group, resolved
    tokenizer: Tokenizer
    weights: dict[str, Tensor]
    source: Path

    def __post_init__(self) -> None:
        check_model_config(self.config, self.source)

    def digest(self) -> str:
        """Equal for two models only if their weights and tokenizers are, wherever and however they are stored."""
        digest = hashlib.sha256(self.tokenizer.proto)
        for name in sorted(self.weights):
            digest.update(self.weights[name].cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]

    def with_first_blocks(self, count: int) -> "StoredModel":
        """The same model with only the first `count` blocks of its Conformer."""
        shorter = replace(self, config=self.config | {"encoder": self.config["encoder"] | {"layers": count}})
        return replace(shorter, weights={name: self.weights[name] for name in shorter.build_empty().state_dict()})

    def build_empty(self) -> models.Transducer:
        """The network with the shapes of its weights, and no values."""
        with torch.device("meta"), _Uninitialised():
            return build_network(self.config, self.tokenizer.size, self.source)

    def build(self) -> models.Transducer:
        """The network in evaluation mode, on these very tensors."""
        network = self.build_empty()
        try:
            network.load_state_dict(self.weights, assign=True)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"the weights in {self.source} do not fit its config and tokenizer: {cause}") from None
        return network.eval()


def build_network(config: dict[str, Any], vocab_size: int, source: object = "the config") -> models.Transducer:
    check_model_config(config, source)
    return instantiate(config, vocab_size=vocab_size)


def save_folder(model: StoredModel, folder: Path) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        write_description(scratch, model)
        weights = {name: weight.cpu().contiguous() for name, weight in model.weights.items()}
        try:
            safetensors.torch.save_file(weights, scratch / WEIGHTS)  # with no second copy in memory
        except safetensors.SafetensorError as error:  # it wraps a failed write, such as a full disk
            raise OSError(errno.EIO, str(error)) from None
        shutil.copymode(scratch / CONFIG, scratch / WEIGHTS)  # safetensors lets only its owner read it


def load_folder(folder: Path) -> StoredModel:
    config, tokenizer = read_description(folder)
    check_classes(config, folder / CONFIG)  # before the weights are read
    return StoredModel(config=config, tokenizer=tokenizer, weights=load_weights(folder), source=folder)


def write_description(folder: Path, model: StoredModel) -> None:
    """The config and tokenizer, which model folders and exported folders both hold."""
    stored = {"format_version": FORMAT_VERSION, "tokenizer_sha256": model.tokenizer.digest, "model": model.config}
    (folder / CONFIG).write_text(yaml.safe_dump(stored, sort_keys=False), encoding="utf-8")
    (folder / TOKENIZER).write_bytes(model.tokenizer.proto)


def read_description(folder: Path) -> tuple[dict[str, Any], Tokenizer]:
    """The config is plain, but only `StoredModel` and `check_classes` say whether its classes may be built."""
    try:
        stored = yaml.safe_load(read_text(folder / CONFIG))
    except yaml.YAMLError as error:
        raise InputError(f"{folder / CONFIG} is not plain YAML: {str(error).splitlines()[0]}") from None
    check_version(stored, FORMAT_VERSION, folder / CONFIG)
    check_model_shape(stored.get("model"), folder / CONFIG)
    tokenizer = Tokenizer.from_file(folder / TOKENIZER)
    if tokenizer.digest != stored.get("tokenizer_sha256"):
        raise InputError(f"{folder / TOKENIZER} is not the tokenizer that this model was trained with")
    return stored["model"], tokenizer

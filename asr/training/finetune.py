"""Starting a new run from another model's weights. Unlike resuming, the optimiser and schedule start afresh."""

import logging
from collections.abc import Iterable, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from asr.core.errors import InputError, name_some
from asr.core.topology import Topology
from asr.inference.encoding import ClipEncoder
from asr.inference.options import Options
from asr.models import Transducer
from asr.settings import schema
from asr.store import StoredModel
from asr.store.guard import MODEL_PARTS
from asr.text.tokenizer import Tokenizer
from asr.training.distil_predictor import distil_predictor
from asr.training.step import training_precision
from asr.training.training_set import TrainingSet

log = logging.getLogger(__name__)

# Their rows or outputs are labels, which mean something else in a new vocabulary even if it is as large.
BY_VOCABULARY = ["predictor", "joint.predictor_projection", "joint.output", "trivial", "ctc"]
READ_FRAMES = ["*.encoder_projection.weight", "ctc.weight"]
NO_STREAMING = {"chunks": None, "left_context": None}  # some stored Conformers lack these settings


class Reset(Enum):
    """Why a weight is not loaded, in the words of the report."""

    ASKED = "on request"
    VOCABULARY = "for the new vocabulary"
    TOPOLOGY = "for the new topology"
    EXTRA_ROWS = "for the new topology, but for the labels' and the blank's rows"
    NO_MATCH = "as the source has none of that shape"


def inherit(config: DictConfig, model: dict[str, Any], given: set[str]) -> None:
    """Give `config` the stored `model`'s parts and topology, but for those that the command line chooses or changes."""
    if not any(key in ("loss", "experiment") or key.startswith("loss.topology") for key in given):
        config.loss.topology = config.model.topology = model["topology"]
    if not (model["trivial_head"] or {"loss", "experiment", "loss.band"} & given):
        # A new trivial joiner's bands would force wrong alignments on a trained joint.
        config.loss.band = None
        config.model.trivial_head = False
    if not Topology(**config.loss.topology).has_joint and "loss.fastemit_lambda" not in given:
        config.loss.fastemit_lambda = 0.0
    wants_ctc = (
        not Topology(**config.loss.topology).has_joint
        or {"experiment", "loss.ctc_weight", "loss.consistency_weight"} & given
    )
    if not (model["ctc_head"] or wants_ctc):  # a new head's loss would swamp the trained joint's
        config.loss.ctc_weight = 0.0
        config.model.ctc_head = False
    for part in MODEL_PARTS:
        if f"model/{part}" not in given:
            own = {key: OmegaConf.select(config, key) for key in sorted(given) if key.startswith(f"model.{part}.")}
            is_conformer = model[part].get("_target_") == "asr.models.Conformer"
            config.model[part] = NO_STREAMING | model[part] if is_conformer else model[part]
            for key, value in own.items():
                OmegaConf.update(config, key, value, force_add=True)


def check_tokenizer_settings(settings: schema.Tokenizer, origin: StoredModel, given: set[str]) -> None:
    """The source's tokenizer is kept, so a setting that asks for another could have no effect."""
    for name, kept in {"kind": origin.tokenizer.kind, "vocab_size": origin.tokenizer.size}.items():
        key = f"tokenizer.{name}"
        if key in given and getattr(settings, name) != kept:
            raise InputError(f"{origin.source} has {key}={kept}; add finetune.new_tokenizer=true to train another")


def load_weights(network: Transducer, origin: StoredModel, data: TrainingSet, reset: Sequence[str]) -> dict[str, float]:
    """Copy every weight that still means the same, and report what was loaded and what was reset.

    An encoder's frames can be of any size: Parakeet's are a small fraction of what a new layer expects. So new layers
    that read them are scaled to suit. Returns their gains, which must scale their steps too.
    """
    if network.frontend.style != origin.config["frontend"]["style"]:
        raise InputError(f"{origin.source} was trained on other features; fine-tuning cannot change the front end")
    own = network.state_dict()
    causes = _resets(network, origin, data.tokenizer, reset)
    loaded = {name: origin.weights[name] for name in own if name not in causes}
    if not any(causes.get(name) in (None, Reset.ASKED) for name in _names_in_blocks(network)):
        raise InputError(f"none of the encoder's blocks in {origin.source} fit this model, so there is nothing to tune")
    network.load_state_dict(loaded, strict=False)
    for name in (name for name, cause in causes.items() if cause is Reset.EXTRA_ROWS):
        own[name][: network.vocab_size + 1] = origin.weights[name][: network.vocab_size + 1]

    log.info("fine-tuning from %s\n  loaded: %s", origin.source, _summary(loaded, own))
    for cause in dict.fromkeys(causes.values()):
        log.info("  reset %s: %s", cause.value, _summary([name for name in causes if causes[name] is cause], own))
    if unused := [name for name in origin.weights if name not in own]:
        log.info("  not used: %s", _summary(unused, origin.weights))

    new_predictor = any(cause is Reset.NO_MATCH for name, cause in causes.items() if name.startswith("predictor."))
    if new_predictor and {"joint.predictor_projection.bias", "joint.encoder_projection.weight"} <= loaded.keys():
        distil_predictor(network, origin, data)
    fresh = (name for name, cause in causes.items() if cause is not Reset.EXTRA_ROWS)
    gains = {name: 1 / network.encoder.output_scale() for name in fresh if _matches(name, READ_FRAMES)}
    for name, gain in gains.items():
        own[name].mul_(gain)
    return gains


def _names_in_blocks(network: Transducer) -> list[str]:
    """The weights of the encoder's blocks, or of the whole encoder if it names none."""
    blocks = network.encoder.repeated_blocks() or [network.encoder]
    weights = {weight for block in blocks for weight in block.parameters()}
    return [name for name, weight in network.named_parameters() if weight in weights]


def _resets(network: Transducer, origin: StoredModel, tokenizer: Tokenizer, reset: Sequence[str]) -> dict[str, Reset]:
    own = network.state_dict()
    same_vocabulary = tokenizer.proto == origin.tokenizer.proto
    additive = not hasattr(getattr(network, "joint", None), "output")
    same_outputs = network.topology == Topology(**origin.config["topology"])
    asked = _matching(dict(network.named_parameters()), reset, "finetune.reset")
    causes = {}
    for name, weight in own.items():
        if name in asked:
            causes[name] = Reset.ASKED
        elif not same_vocabulary and _matches(name, [*BY_VOCABULARY, *["joint"] * additive]):
            causes[name] = Reset.VOCABULARY
        elif not same_outputs and _matches(name, ["joint" if additive else "joint.output"]):
            causes[name] = Reset.TOPOLOGY
        elif name not in origin.weights or origin.weights[name].shape != weight.shape:
            causes[name] = Reset.NO_MATCH
    if additive or "joint.encoder_projection.weight" not in causes:  # the output layer's inputs still mean the same
        labels = slice(network.vocab_size + 1)
        for name in (name for name, cause in causes.items() if cause is Reset.TOPOLOGY and name in origin.weights):
            if own[name][labels].shape == origin.weights[name][labels].shape:
                causes[name] = Reset.EXTRA_ROWS
    return causes


def freeze(network: Transducer, patterns: Sequence[str]) -> None:
    parameters = dict(network.named_parameters())
    frozen = _matching(parameters, patterns, "finetune.freeze")
    if len(frozen) == len(parameters):
        raise InputError("finetune.freeze leaves nothing to train")
    for name in frozen:
        parameters[name].requires_grad_(False)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d) and not module.weight.requires_grad:
            module.eval()  # its statistics are frozen too
    if frozen:
        log.info("  frozen: %s", _summary(frozen, parameters))


def check_cache(network: Transducer, settings: schema.Train) -> None:
    is_trained = any(weight.requires_grad for weight in network.encoder.parameters())
    if settings.finetune.cache and (is_trained or settings.loss.consistency_weight):
        raise InputError("finetune.cache needs finetune.freeze=[encoder], and cannot go with loss.consistency_weight")


def cached_encoder(network: Transducer, settings: schema.Train) -> ClipEncoder | None:
    """The frozen encoder behind `finetune.cache`. Its entries are those of `cache.dir`, at the same precision."""
    if not settings.finetune.cache:
        return None
    network.encoder.eval()
    return ClipEncoder(network, precision=frozen_precision(settings, network.device), cache=settings.finetune.cache)


def frozen_precision(settings: schema.Train, device: torch.device) -> str:
    """The precision of inference that matches the run's."""
    wanted = "bfloat16" if "bf16" in training_precision(settings.trainer) else "float32"
    return Options(precision=wanted).for_device(device).precision


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern names a weight, or any module above it."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)


def _matching(names: Iterable[str], patterns: Sequence[str], setting: str) -> list[str]:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in names):
            modules = dict.fromkeys(".".join(name.split(".")[:2]) for name in names)
            raise InputError(f"{setting}: '{pattern}' matches no weight; try one of {name_some(modules, 20)}")
    return [name for name in names if _matches(name, patterns)]


def _summary(names: Iterable[str], weights: dict[str, Any]) -> str:
    """The largest modules that lie wholly within `names`, and how many values they hold."""
    chosen = set(names)
    modules: dict[str, None] = {}
    for name in names:
        parts = name.split(".")
        prefixes = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
        modules[next(p for p in prefixes if all(w in chosen for w in weights if f"{w}.".startswith(f"{p}.")))] = None
    return f"{name_some(modules, 12)} ({sum(weights[name].numel() for name in chosen):,} values)"

"""Whether a run adapts its source, and the settings that it then chooses for itself."""

import logging
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from omegaconf import DictConfig, OmegaConf

from asr.core.errors import InputError
from asr.models import Conformer, Transducer
from asr.settings.compose import flatten
from asr.settings.effects import AUGMENTATION
from asr.training.run_folder import FRAMES

log = logging.getLogger(__name__)

# Settings and groups with which the user says what the model is, or what in it is trained.
BY_HAND = (
    *("experiment", "debug", "optim", "loss", "model", "tokenizer."),
    *("loss.topology.", "loss.band", "loss.ctc_weight", "loss.consistency_weight", "model.", "model/"),
    *("finetune.new_tokenizer", "finetune.reset", "finetune.freeze", "distill."),
)
OWN = ("finetune.lora_rank", "finetune.blocks", "finetune.hold", "finetune.keep_style", "finetune.general")
LENGTH = {"trainer.max_epochs": None, "trainer.max_steps": -1}  # with the values that mean no limit
CHOSEN = (
    *LENGTH,
    *("trainer.val_check_interval", "trainer.limit_val_batches", "data.step_seconds", "data.batch_seconds"),
    *("optim.muon", "optim.lr", "optim.weight_decay", "optim.warmup", "loss.warmup", "loss.ctc_weight"),
    *("data.speeds", "finetune.lora_rank", "finetune.blocks", "finetune.cache"),
)

EPOCHS = 2
MIN_STEPS = 200
REPEATED_UP_TO_HOURS = 300  # heard in all; a larger corpus is heard once
MOST_CPU_HOURS = 20
MIN_STEP_SECONDS = 20
MAX_STEP_SECONDS = 600
MIN_STEP_UTTERANCES = 3
DEV_CHECKS = 4
DEV_HOURS = {"cpu": 0.5, "cuda": 6.0}
BATCH_SECONDS = {"cpu": 60, "cuda": 120}
CPU_WEIGHTS = 110_000_000  # a CPU trains as many of the upper blocks as have this many
WIDER_LORA_FROM_HOURS = 10
ALL_WEIGHTS_FROM_HOURS = 100
LORA_RATE = 1e-3
ALL_WEIGHTS_RATE = 1e-4


class Sizes(NamedTuple):
    """What the choices depend on."""

    hours: float  # of training audio
    utterances: int
    dev_hours: float
    device: torch.device

    @property
    def kind(self) -> str:
        return "cpu" if self.device.type == "cpu" else "cuda"


def applies(config: DictConfig, given: Collection[str]) -> bool:
    """`given` are the keys that the user has set."""
    by_hand = sorted(filter(_is_by_hand, given))
    if config.finetune["from"] and config.finetune.adapt is not False:
        if not by_hand:
            return True
        if config.finetune.adapt:
            raise InputError(f"finetune.adapt=true chooses the model and what is trained, so leave out {by_hand[0]}")
    if own := [key for key in OWN if key in given]:
        cause = by_hand[0] if by_hand else "finetune.adapt=false"
        raise InputError(f"{own[0]} belongs to the default recipe, which {cause} turns off")
    return False


def _is_by_hand(key: str) -> bool:
    is_listed = any(key.startswith(each) if each.endswith((".", "/")) else key == each for each in BY_HAND)
    return is_listed and not key.endswith(".dropout")


def choose(config: DictConfig, given: Collection[str], source: Transducer, sizes: Sizes) -> None:
    """Fill in `config` where the user has not."""
    values = _what_to_train(config, given, source, sizes) | _schedule(config, given, sizes)
    values |= {"optim.muon": False, "optim.weight_decay": 0.0, "optim.warmup": 0.1}
    values["loss.warmup"] = 0.0  # a trivial joiner has been trained already
    if not source.topology.has_joint:
        values["loss.ctc_weight"] = 1.0
    _fill_in(config, given, values)


def restore(config: DictConfig, given: Collection[str], stored: dict[str, Any]) -> None:
    """Go on with what was chosen when the run began, whose config is `stored`."""
    values = {key: value for key, value in flatten(stored) if key in CHOSEN}
    if Path(values["finetune.cache"] or "").name == FRAMES:  # the run folder may be another now
        values["finetune.cache"] = str(Path(config.run.dir, FRAMES))
    _fill_in(config, given, values)


def _fill_in(config: DictConfig, given: Collection[str], values: dict[str, Any]) -> None:
    if any(key in given for key in LENGTH):
        values = values | LENGTH
    for key, value in values.items():
        if key not in given or (key in OWN and OmegaConf.select(config, key) is None):
            OmegaConf.update(config, key, value)


def _what_to_train(config: DictConfig, given: Collection[str], source: Transducer, sizes: Sizes) -> dict[str, Any]:
    encoder = source.encoder
    blocks = encoder.repeated_blocks() or [encoder]
    on_cpu = sizes.kind == "cpu"
    block_weights = sum(weight.numel() for weight in blocks[-1].parameters())
    affordable = max(CPU_WEIGHTS // block_weights, 1) if on_cpu else len(blocks)
    trained = config.finetune.blocks or min(affordable, len(blocks))
    if trained > len(blocks):
        raise InputError(f"finetune.blocks={trained}, but the encoder has {len(blocks)}")
    rank = config.finetune.lora_rank
    if rank is None:
        rank = 16 if sizes.hours < WIDER_LORA_FROM_HOURS else 64
        rank = 0 if sizes.hours >= ALL_WEIGHTS_FROM_HOURS and not on_cpu else rank
    values: dict[str, Any] = {"finetune.blocks": trained, "finetune.lora_rank": rank}
    values["optim.lr"] = LORA_RATE if rank else ALL_WEIGHTS_RATE

    can_keep_frames = on_cpu and trained < len(blocks) and isinstance(encoder, Conformer) and not encoder.chunks
    if config.finetune.cache and not can_keep_frames:
        raise InputError("finetune.cache keeps the frames of frozen blocks, on a CPU, for a model that does not stream")
    if config.finetune.cache or (can_keep_frames and not any(key.startswith(AUGMENTATION) for key in given)):
        values |= {"finetune.cache": str(Path(config.run.dir, FRAMES)), "data.speeds": [1.0]}
    return values


def _schedule(config: DictConfig, given: Collection[str], sizes: Sizes) -> dict[str, Any]:
    utterance_seconds = 3600 * sizes.hours / sizes.utterances
    seconds = max(MIN_STEP_SECONDS * max(sizes.hours, 1) ** 0.5, MIN_STEP_UTTERANCES * utterance_seconds)
    step_seconds = config.data.step_seconds or round(min(seconds, MAX_STEP_SECONDS))
    heard_hours = max(min(EPOCHS * sizes.hours, REPEATED_UP_TO_HOURS), sizes.hours)
    if sizes.kind == "cpu" and heard_hours > MOST_CPU_HOURS and not LENGTH.keys() & set(given):
        log.info("on a CPU the run hears only %d hours; trainer.max_epochs makes it longer", MOST_CPU_HOURS)
        heard_hours = MOST_CPU_HOURS
    steps_per_epoch = math.ceil(3600 * sizes.hours / step_seconds)
    steps = max(math.ceil(3600 * heard_hours / step_seconds), MIN_STEPS)
    if "trainer.max_epochs" in given and (config.trainer.max_epochs or -1) > 0:
        steps = config.trainer.max_epochs * steps_per_epoch
    if "trainer.max_steps" in given and (config.trainer.max_steps or -1) > 0:
        steps = config.trainer.max_steps
    return {
        "data.step_seconds": step_seconds,
        "data.batch_seconds": BATCH_SECONDS[sizes.kind],
        "trainer.max_epochs": None,
        "trainer.max_steps": steps,
        "trainer.val_check_interval": None if "trainer.check_val_every_n_epoch" in given else -(-steps // DEV_CHECKS),
        "trainer.limit_val_batches": dev_share(sizes.dev_hours, sizes.device),
    }


def dev_share(hours: float, device: torch.device) -> float:
    """The share of a dev set of so many `hours` that is measured."""
    most = DEV_HOURS["cpu" if device.type == "cpu" else "cuda"]
    return most / max(hours, most)

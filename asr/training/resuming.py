"""Whether a launch continues the run that a checkpoint belongs to, and with which settings."""

import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from asr.core.errors import InputError
from asr.data.selection import Selection
from asr.settings.check import check_settings
from asr.settings.compose import flatten, plain
from asr.settings.schema import Data, Train
from asr.store import open_model
from asr.store.checkpoint import KEEPABLE, Checkpoint
from asr.training.corpora import fingerprint_by_reading

log = logging.getLogger(__name__)

# Keys, or their beginnings.
FIXED = (
    "model.",
    "tokenizer.kind",
    "tokenizer.vocab_size",
    "seed",
    "optim.muon",
    "finetune.adapt",
    "finetune.blocks",
    "finetune.lora_rank",
    "finetune.new_pieces",
    "finetune.freeze",
    "finetune.reset",
    "finetune.new_tokenizer",
    "corpus.",
)
# For steps to come.
RECIPE = ("loss.", "optim.", "data.", "distill.weight", "trainer.gradient_clip_val", "trainer.limit_train_batches")
ANY_TIME = ("data.dir", "data.train", "data.dev", "data.noise.dir", "data.num_workers")
BATCH_SIZES = ("data.batch_seconds", "data.batch_tokens")  # with data.step_seconds, they do not shape a step


def restore_settings(config: DictConfig, checkpoint: Checkpoint, given: Collection[str]) -> None:
    """Give `config` the values that the run goes on with, apart from the keys that the user has `given`."""
    checkpoint.kept = {key: checkpoint.kept[key] for key in KEEPABLE if key in checkpoint.kept and key not in given}
    if "data.step_seconds" in given:  # a device's batch is then no longer what shapes a step
        checkpoint.kept.pop("data.batch_seconds", None)
    values = dict(checkpoint.kept)
    step_seconds = values.get("data.step_seconds", config.data.step_seconds)
    if values.get("data.batch_seconds", config.data.batch_seconds) == "auto" and not step_seconds:
        stored = checkpoint.config["data"]  # another measurement would give other batches
        values |= {f"data.{key}": stored.get(key) for key in ("batch_seconds", "batch_tokens")}
    if config.model.utterance_seconds is None:  # it was measured when the run began
        values["model.utterance_seconds"] = checkpoint.config["model"].get("utterance_seconds")
    settings = plain(config)
    for key, value in values.items():
        *groups, name = key.split(".")
        node = settings
        for group in groups:
            node = node[group]
        node[name] = value
    try:
        check_settings(Train, settings)
    except InputError as error:
        raise InputError(f"{checkpoint.path}: {error}") from None
    if kept := [f"{key}={value}" for key, value in checkpoint.kept.items() if OmegaConf.select(config, key) != value]:
        log.info("the presets have changed since this run began; it keeps %s", " ".join(kept).replace("None", "null"))
    for key, value in values.items():
        OmegaConf.update(config, key, value)


def batching_has_changed(checkpoint: Checkpoint, data: Data) -> bool:
    """Whether an epoch's batches are no longer those that the checkpoint was counting."""
    names = ["speeds", "step_seconds", "weights", "temperature"] + (
        [] if data.step_seconds else ["batch_seconds", "batch_tokens"]
    )
    return any(checkpoint.config["data"].get(name) != getattr(data, name) for name in names)


def refuse_changes(
    checkpoint: Checkpoint, settings: Train, utterances: Selection, corpus: dict[str, Any], finished: bool
) -> None:
    """`corpus` is the `fingerprint` of `utterances`.

    A `finished` run has no steps left to take, so a change to its recipe could have no effect.
    """
    if _may_be_prepared_again(checkpoint.corpus, corpus):
        log.info("reading all %s transcripts, to compare them with the run's", f"{len(utterances):,}")
        corpus = fingerprint_by_reading(utterances)
    before = dict(flatten(checkpoint.config | {"corpus": checkpoint.corpus}))
    now = dict(flatten(plain(settings) | {"corpus": corpus}))
    fixed = FIXED + RECIPE if finished else FIXED
    free: tuple[str, ...] = ANY_TIME + BATCH_SIZES if settings.data.step_seconds else ANY_TIME
    changes = []
    for key in before | now:
        is_later_key = key not in before and not key.startswith("model.")
        is_free = key.startswith(free) or is_later_key or (key.endswith(".dropout") and not finished)
        if key.startswith(fixed) and not is_free and before.get(key) != now.get(key):
            changes.append(f"{key}: {before.get(key)} -> {now.get(key)}")
    if settings.tokenizer.path and Path(settings.tokenizer.path).read_bytes() != checkpoint.tokenizer:
        changes.append(f"tokenizer.path: {settings.tokenizer.path} is not the run's tokenizer")
    old = before.get("finetune.from")
    new = settings.finetune.source
    if _is_another_source(old, new, checkpoint.source, finished):
        changes.append(f"finetune.from: {old} -> {new}" if old != new else f"finetune.from: {new} is now another model")
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"{checkpoint.path} belongs to a different run; undo this or choose another run.dir:{listed}")


def _may_be_prepared_again(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """A large corpus is known by the digests in its indexes. Format 1 had none, so the run may know it by its rows."""
    is_by_digests = "audio_segments" not in now
    return is_by_digests and before["utterances"] == now["utterances"] and before["sha256"] != now["sha256"]


def _is_another_source(old: Any, new: str | None, digest: str | None, finished: bool) -> bool:
    """A source may move, and may train on or be deleted once the run has its weights."""
    if not (old and new):
        return bool(old or new)
    is_same_place = Path(str(old)).resolve() == Path(new).resolve()
    if digest is None or (is_same_place and not finished):
        return not is_same_place
    with suppress(InputError):
        return open_model(Path(new)).digest() != digest
    return not is_same_place

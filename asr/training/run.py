"""One launch of a run: start it or find where it stopped, train, and write the model folder."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from omegaconf import DictConfig

from asr.core.errors import InputError
from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.data.overlap import overlap_warning
from asr.settings.compose import flatten, given_keys, instantiate, is_settings_file, plain
from asr.store import open_model
from asr.store.checkpoint import CHECKPOINTS, Checkpoint, newest_checkpoint
from asr.store.model_folder import MODEL, StoredModel, build_network, save_folder
from asr.text.tokenizer import Tokenizer
from asr.training import finetune
from asr.training.feed import Feed, fingerprint, make_tokenizer, read_splits, split_names
from asr.training.loggers import open_loggers
from asr.training.module import TransducerModule
from asr.training.priors import start_at_label_frequencies
from asr.training.progress import Length, Progress
from asr.training.reporting import Reporter
from asr.training.resuming import refuse_changes, restore_settings
from asr.training.run_folder import LOGS, RunFolder
from asr.training.saving import Saver
from asr.training.sizing import describe_step, size_batches
from asr.training.trainer import make_trainer
from asr.training.validation import Validator

log = logging.getLogger(__name__)


def train(config: DictConfig, overrides: Sequence[str] = ()) -> int:
    """Returns the signal that stopped the run, or 0.

    `overrides` are those that made `config`. They stand above what a run takes from its source or its checkpoint.
    """
    path, length = Path(config.run.dir), Length.of(config.trainer.max_epochs, config.trainer.max_steps)
    instantiate(config.loss)  # a combination that makes no sense is refused before any work
    trainer = make_trainer(config.trainer, path / LOGS)
    corpus = Corpus(Path(config.data.dir))
    utterances, dev = read_splits(corpus, config.data.train, "train"), read_splits(corpus, config.data.dev, "dev")
    identity, given = fingerprint(utterances), given_keys(overrides)
    settings_file = next(map(Path, filter(is_settings_file, overrides)), None)  # it has every setting already
    inherits = config.finetune["from"] and not settings_file
    folder = RunFolder(path, settings_file)

    with folder.held(trainer.is_global_zero):
        checkpoint, origin = newest_checkpoint(path / CHECKPOINTS), None
        if checkpoint:
            if inherits:
                finetune.inherit(config, checkpoint.config["model"], given)
            restore_settings(config, checkpoint, set(dict(flatten(plain(config)))) if settings_file else given)
            finished = length.fraction(Progress(**checkpoint.progress)) >= 1
            refuse_changes(checkpoint, config, identity, finished)
            if finished:
                if trainer.is_global_zero and not (path / MODEL).exists():
                    save_folder(checkpoint.model(), path / MODEL)
                log.info("%s is already finished. Raise trainer.max_epochs or max_steps to train on.", path)
                return 0
        elif (path / MODEL).exists():
            raise InputError(f"{path} holds a finished model and no checkpoint to continue; choose another run.dir")
        elif config.finetune["from"]:
            origin = open_model(Path(config.finetune["from"]))
            if inherits:
                finetune.inherit(config, origin.config, given)

        feed = Feed(config, utterances, _tokenizer(config, utterances, checkpoint, origin, given))
        if not checkpoint and config.model.utterance_seconds is None:
            config.model.utterance_seconds = _utterance_seconds(feed, origin)
        module = _assemble(config, feed, identity, checkpoint, origin)
        trainer.callbacks.insert(0, _Start(module, folder, checkpoint.path if checkpoint else None))  # type: ignore[attr-defined]
        del checkpoint, origin
        return _fit(trainer, Validator(module, dev, _overlaps(config, corpus)), path)


def _tokenizer(
    config: DictConfig,
    utterances: list[Utterance],
    checkpoint: Checkpoint | None,
    origin: StoredModel | None,
    given: set[str],
) -> Tokenizer:
    if checkpoint:
        return Tokenizer(checkpoint.tokenizer)
    if origin and not (config.finetune.new_tokenizer or config.tokenizer.path):
        finetune.check_tokenizer_settings(config, origin, given)
        return origin.tokenizer
    return make_tokenizer(config.tokenizer, utterances)


def _utterance_seconds(feed: Feed, origin: StoredModel | None) -> float | None:
    """The length within which 99 % of the training utterances lie. A fine-tuned model keeps its source's, if longer."""
    seconds = round(float(np.percentile(feed.durations, 99)), 2)
    if origin is None:
        return seconds
    inherited = origin.config.get("utterance_seconds")
    return None if inherited is None else max(inherited, seconds)


def _assemble(
    config: DictConfig, feed: Feed, identity: dict[str, Any], checkpoint: Checkpoint | None, origin: StoredModel | None
) -> TransducerModule:
    """The module as it stood at `checkpoint`, or else at the start: from `origin`'s weights, or from scratch."""
    torch.manual_seed(config.seed)
    network = build_network(plain(config.model), feed.tokenizer.size)
    network.encoder.initialise()
    gains = {}
    if origin:
        gains = finetune.load_weights(network, origin, feed, config.finetune.reset)
    elif not checkpoint:
        network.feature_mean, network.feature_std = feed.feature_statistics(network.frontend)
        start_at_label_frequencies(network, feed.label_counts, float(feed.durations.sum()))
    finetune.freeze(network, config.finetune.freeze)
    module = TransducerModule(config, network, feed, identity)
    module.gains = gains
    module.source = origin.digest() if origin else None
    if checkpoint:
        module.resume(checkpoint)
    return module


class _Start(lightning.Callback):
    """What must wait until the ranks can talk to one another."""

    def __init__(self, module: TransducerModule, folder: RunFolder, resumed: Path | None) -> None:
        self.module, self.folder, self.resumed = module, folder, resumed

    def setup(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        config, feed, path = self.module.config, self.module.feed, self.folder.path
        size_batches(config, feed, trainer)
        millions = sum(parameter.numel() for parameter in self.module.parameters()) / 1e6
        log.info(
            f"{millions:.1f} M parameters, {feed.tokenizer.size} pieces, {len(feed.utterances):,} utterances "
            f"({feed.durations.sum() / 3600:.2f} h), {trainer.precision}, {describe_step(config, trainer)}"
        )
        if self.resumed:
            log.info("resuming from %s", self.resumed)
        step, settings = self.module.progress.step, self.module.shareable_settings()
        loggers = plain(config.trainer)["logger"]
        trainer.loggers = open_loggers(loggers, path / LOGS, step, trainer.is_global_zero, settings)
        if trainer.is_global_zero:
            self.folder.write_settings(config)
            if (path / MODEL).exists():
                kept = (path / MODEL).rename(path / f"{MODEL}-step-{step}")
                log.info("training on; the finished model is kept as %s", kept)


def _overlaps(config: DictConfig, corpus: Corpus) -> list[str]:
    """A sentence for each dev split that shares audio with the training set."""
    train = split_names(config.data.train)
    return list(filter(None, (overlap_warning(corpus, train, split) for split in split_names(config.data.dev))))


def _fit(trainer: lightning.Trainer, validator: Validator, folder: Path) -> int:
    module = validator.module
    config, length = module.config, module.length
    saver = Saver(module, validator, folder / CHECKPOINTS)
    trainer.callbacks[1:1] = [validator, Reporter(module, validator, folder), saver]  # type: ignore[attr-defined]
    trainer.fit_loop.max_epochs = length.epochs - module.progress.epoch if length.epochs else -1
    trainer.fit_loop.epoch_loop.max_steps = length.steps - module.progress.step if length.steps else -1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*(LeafSpec|length of .DataLoader).*")
        warnings.filterwarnings("ignore", "Early stopping conditioned on metric")
        warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ only along sizes of 1
        try:
            trainer.fit(module)
        except MisconfigurationException as error:  # such as a callback that needs a logger
            raise InputError(f"bad trainer setting: {' '.join(str(error).split())}") from None

    finished = module.fraction() >= 1
    if finished and trainer.is_global_zero:
        weights = module.average or module.network.state_dict()
        save_folder(StoredModel(plain(config.model), module.feed.tokenizer, weights, folder), folder / MODEL)
        wer = f", dev WER {validator.metrics['dev_wer']:.2f} %" if validator.metrics else ""
        log.info("finished after %d steps%s; the model is in %s", module.progress.step, wer, folder / MODEL)
        for overlap in validator.overlaps if wer else ():
            log.warning(overlap)
    elif not finished:
        log.info("stopped and saved at step %d; run the same command to continue", module.progress.step)
    # Launchers kill a job once any rank fails, so only rank 0, which may still be saving, reports the signal.
    return 0 if finished or not trainer.is_global_zero else saver.signal

"""One launch of a run: start it or find where it stopped, train, and write the model folder."""

import logging
import shutil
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

from asr.accelerate import check_compiler
from asr.core.errors import InputError
from asr.core.trust import trusting
from asr.models.contract import check_encoder
from asr.settings.compose import flatten, given_keys, instantiate, is_settings_file, plain
from asr.settings.schema import Train
from asr.settings.typed import typed
from asr.store import lasting_name, open_model
from asr.store.checkpoint import CHECKPOINTS, Checkpoint, newest_checkpoint
from asr.store.guard import own_modules
from asr.store.model_folder import MODEL, StoredModel, build_network, save_folder
from asr.text.tokenizer import Tokenizer
from asr.training import finetune
from asr.training.adapting import recipe
from asr.training.adapting.adaptation import Adaptation
from asr.training.adapting.dev_sets import general_dev, held_out_places
from asr.training.adapting.outcome import Outcome, best_checkpoint, finished_model
from asr.training.corpora import as_list, fingerprint, open_corpora, read_splits, short_names
from asr.training.loggers import open_loggers
from asr.training.module import Lineage, TransducerModule
from asr.training.priors import start_at_label_frequencies
from asr.training.progress import Length, Progress
from asr.training.reporting import Reporter
from asr.training.resuming import refuse_changes, restore_settings
from asr.training.run_folder import FRAMES, LOGS, RunFolder
from asr.training.saving import Saver
from asr.training.sizing import describe_step, size_batches
from asr.training.trainer import bad_trainer_setting, make_trainer
from asr.training.training_set import TrainingSet, make_tokenizer
from asr.training.validation import Validator
from asr.training.vocabulary import grown_tokenizer, with_vocabulary

log = logging.getLogger(__name__)


def train(config: DictConfig, overrides: Sequence[str] = ()) -> int:
    """Returns the signal that stopped the run, or 0.

    `overrides` are those that made `config`. They stand above what a run takes from its source or its checkpoint.
    """
    launch = Launch(config, overrides)
    with trusting(own_modules(plain(config.model))), launch.folder.held(launch.trainer.is_global_zero):
        module = launch.assemble()
        return launch.fit(module) if module else 0


class Launch:
    def __init__(self, config: DictConfig, overrides: Sequence[str]) -> None:
        """Refuses what it can before the run folder is touched."""
        self.config = config  # a checkpoint or a fine-tuned source may still change its model and its recipe
        self.given = given_keys(overrides)
        self.settings_file = next(map(Path, filter(is_settings_file, overrides)), None)  # it has every setting already
        asked = typed(Train, plain(config))
        # A settings file has every setting already, and one of an earlier release knew no recipe.
        self.adapts = bool(asked.finetune.adapt) if self.settings_file else recipe.applies(config, self.given)
        if not self.adapts:
            Length.of(asked.trainer.max_epochs, asked.trainer.max_steps)
        self.source = asked.finetune.source
        self.path = Path(asked.run.dir)
        instantiate(asked.loss)
        if isinstance(asked.run.compile, str):
            check_compiler(asked.run.compile)

        self.folder = RunFolder(self.path, self.settings_file)
        self.validator = Validator(asked.trainer)
        self.saver = Saver(asked.checkpoint, self.validator, self.path / CHECKPOINTS)
        self.start = _Start(self.folder)
        self.outcome = Outcome(self.validator)
        reporter = Reporter(asked.trainer, self.validator, self.path)
        callbacks = [self.start, self.outcome, self.validator, reporter, self.saver]
        self.trainer = make_trainer(asked.trainer, self.path / LOGS, callbacks)

        corpora = open_corpora(asked.data)
        self.utterances = read_splits(corpora, asked.data.train, "train")
        self.corpus_identity = fingerprint(self.utterances)
        dev_names = as_list(asked.data.dev)
        may_hold_out = (
            self.adapts and dev_names and "data.dev" not in self.given and asked.trainer.limit_val_batches != 0
        )
        self.held_out = held_out_places(self.utterances, dev_names) if may_hold_out else {}
        self.dev = read_splits(corpora, dev_names if len(self.held_out) < len(corpora) else [], "dev")
        if self.adapts and asked.finetune.general:
            self.outcome.general = general_dev(asked.finetune.general, self.trainer.strategy.root_device)

    def assemble(self) -> TransducerModule | None:
        """The module as it stood at the newest checkpoint, or else at the start. None if the run has finished."""
        checkpoint = newest_checkpoint(self.path / CHECKPOINTS)
        if checkpoint:
            return self._resume(checkpoint)
        if (self.path / MODEL).exists():
            raise InputError(
                f"{self.path} holds a finished model and no checkpoint to continue; choose another run.dir"
            )
        return self._begin(open_model(Path(self.source)) if self.source else None)

    def _begin(self, origin: StoredModel | None) -> TransducerModule:
        """From `origin`'s weights, or from scratch."""
        if origin:
            self._inherit(origin.config)
        if origin and not self.adapts:
            log.info("fine-tuning by hand: unlike the default recipe, nothing holds the model to what it knew")
        elif origin and self.settings_file and self.config.finetune.lora_rank is not None:
            recipe.restore(self.config, self.given, plain(self.config))
        elif origin:
            recipe.choose(self.config, self.given, origin.build_empty(), self._sizes())
        self.config.finetune.adapt = self.adapts
        settings = typed(Train, plain(self.config))
        data = self._data(settings, self._new_tokenizer(settings, origin))
        if settings.model.utterance_seconds is None:
            settings.model.utterance_seconds = _utterance_seconds(data, origin)
        torch.manual_seed(settings.seed)
        if origin and self.adapts:
            return self._adapt(settings, origin, data, Lineage(self.corpus_identity, origin.digest()), resumed=None)
        network = build_network(plain(settings.model), data.tokenizer.size)
        network.encoder.initialise()
        check_encoder(network.encoder, network.frontend.bins)
        lineage = Lineage(self.corpus_identity)
        if origin:
            lineage.source = origin.digest()
            if _keeps_vocabulary(settings):
                origin = with_vocabulary(origin, data.tokenizer)
            lineage.gains = finetune.load_weights(network, origin, data, settings.finetune.reset)
        else:
            network.feature_mean, network.feature_std = data.feature_statistics(network.frontend)
            start_at_label_frequencies(network, data.label_counts, float(data.durations.sum()))
        finetune.freeze(network, settings.finetune.freeze)
        return TransducerModule(settings, network, data, lineage, resumed=None)

    def _resume(self, checkpoint: Checkpoint) -> TransducerModule | None:
        if self.source:
            self._inherit(checkpoint.config["model"])
        given = set(dict(flatten(plain(self.config)))) if self.settings_file else self.given
        self.adapts = checkpoint.base is not None
        if self.config.finetune.adapt is None:
            self.config.finetune.adapt = self.adapts
        if self.adapts:
            recipe.restore(self.config, given, checkpoint.config)
        restore_settings(self.config, checkpoint, given)
        settings = typed(Train, plain(self.config))
        length = Length.of(settings.trainer.max_epochs, settings.trainer.max_steps)
        is_finished = length.fraction(Progress(**checkpoint.progress)) >= 1
        refuse_changes(checkpoint, settings, self.utterances, self.corpus_identity, is_finished)
        if is_finished:
            if self.trainer.is_global_zero and not (self.path / MODEL).exists():
                save_folder(self._model_of(checkpoint), self.path / MODEL)
            log.info("%s is already finished. Raise trainer.max_epochs or max_steps to train on.", self.path)
            return None
        data = self._data(settings, Tokenizer(checkpoint.tokenizer))
        self.start.resumed = checkpoint.path
        lineage = Lineage(self.corpus_identity, source=checkpoint.source, kept=checkpoint.kept)
        if self.adapts:
            return self._adapt(settings, checkpoint.open_base(self.source), data, lineage, resumed=checkpoint)
        network = build_network(plain(settings.model), data.tokenizer.size)
        network.load_state_dict(checkpoint.weights)
        finetune.freeze(network, settings.finetune.freeze)
        return TransducerModule(settings, network, data, lineage, resumed=checkpoint)

    def _adapt(
        self, settings: Train, origin: StoredModel, data: TrainingSet, lineage: Lineage, resumed: Checkpoint | None
    ) -> TransducerModule:
        adaptation = Adaptation(settings, origin, data)
        log.info("adapting %s: %s", self.source, adaptation.description)
        if resumed:
            adaptation.network.load_state_dict(resumed.weights, strict=False)
        lineage.source_place = lasting_name(Path(str(self.source)), origin)
        return TransducerModule(settings, adaptation.network, data, lineage, resumed, adaptation)

    def _sizes(self) -> recipe.Sizes:
        return recipe.Sizes(
            hours=float(self.utterances.durations(np.float32).sum(dtype=np.float64)) / 3600,
            utterances=len(self.utterances),
            dev_hours=float(self.dev.durations().sum()) / 3600,
            device=self.trainer.strategy.root_device,
        )

    def _data(self, settings: Train, tokenizer: Tokenizer) -> TrainingSet:
        """The training set. The validator gets the dev data, now that the settings are final."""
        self.validator.settings = settings.trainer
        self.validator.set_dev(self.dev, self.utterances)
        held_out = self.held_out if self.adapts else {}
        names = short_names(self.utterances.by_corpus())
        for corpus, places in held_out.items():
            log.info("%s has no dev split, so %d of its utterances are held out as one", corpus.folder, len(places))
            self.validator.dev[names[corpus]] = self.utterances.take(places)
        return TrainingSet(settings, self.utterances, tokenizer, list(held_out.values()))

    def _inherit(self, model: dict[str, Any]) -> None:
        if not self.settings_file:
            finetune.inherit(self.config, model, self.given)

    def _new_tokenizer(self, settings: Train, origin: StoredModel | None) -> Tokenizer:
        if origin and _keeps_vocabulary(settings):
            finetune.check_tokenizer_settings(settings.tokenizer, origin, self.given)
            return grown_tokenizer(origin.tokenizer, self.utterances, settings.finetune.new_pieces)
        return make_tokenizer(settings.tokenizer, self.utterances, settings.data)

    def fit(self, module: TransducerModule) -> int:
        """Train until the run ends or is stopped. Returns the signal that stopped it, or 0."""
        self.validator.check_search(module)
        if not self.adapts:
            finetune.check_cache(module.network, module.settings)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*(LeafSpec|length of .DataLoader).*")
            warnings.filterwarnings("ignore", "Early stopping conditioned on metric")
            warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ only along sizes of 1
            try:
                self.trainer.fit(module)
            except MisconfigurationException as error:  # such as a callback that needs a logger
                raise bad_trainer_setting(error) from None
        # Launchers kill a job once any rank fails, so only rank 0, which may still be saving, reports the signal.
        if not self.trainer.is_global_zero:
            return 0
        if module.fraction() < 1:
            log.info("stopped and saved at step %d; run the same command to continue", module.progress.step)
            return self.saver.stop_signal
        if module.adaptation:
            self._save_adapted_model(module.adaptation)
        else:
            self._save_model(module)
        if module.adaptation or (module.distillation and not module.settings.distill.cache):  # or it is not the run's
            shutil.rmtree(self.path / FRAMES, ignore_errors=True)
        return 0

    def _model_of(self, last: Checkpoint) -> StoredModel:
        if not self.adapts:
            return last.model()
        return finished_model(best_checkpoint(last, self.path), last.open_base(self.source))

    def _save_adapted_model(self, adaptation: Adaptation) -> None:
        save_folder(finished_model(self.outcome.best, adaptation.origin), self.path / MODEL)
        log.info("finished; the model is in %s\n\n%s", self.path / MODEL, self.outcome.table)
        self.validator.warn_of_overlaps()

    def _save_model(self, module: TransducerModule) -> None:
        weights = module.average.weights or module.network.state_dict()
        model = StoredModel(plain(module.settings.model), module.data.tokenizer, weights, source=self.path)
        save_folder(model, self.path / MODEL)
        metrics = self.validator.metrics
        wer = f", dev WER {metrics['dev_wer']:.2f} %" if metrics else ""
        log.info("finished after %d steps%s; the model is in %s", module.progress.step, wer, self.path / MODEL)
        if metrics:
            self.validator.warn_of_overlaps()


class _Start(lightning.Callback):
    """What must wait until the ranks can talk to one another."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.resumed: Path | None = None

    def setup(self, trainer: lightning.Trainer, module: Any, stage: str) -> None:
        settings: Train = module.settings
        data: TrainingSet = module.data
        size_batches(settings, data, trainer)
        millions = sum(parameter.numel() for parameter in module.network.parameters()) / 1e6
        decimals = 1 if millions >= 0.1 else 3
        log.info(
            f"{millions:.{decimals}f} M parameters, {data.tokenizer.size} pieces, {len(data.utterances):,} utterances "
            f"({data.hours:.2f} h), {trainer.precision}, {describe_step(settings.data, trainer)}"
        )
        if self.resumed:
            log.info("resuming from %s", self.resumed)
        path = self.folder.path
        step = module.progress.step
        shared = module.shareable_settings()
        trainer.loggers = open_loggers(settings.trainer.logger, path / LOGS, step, trainer.is_global_zero, shared)
        if trainer.is_global_zero:
            self.folder.write_settings(plain(settings))
            if (path / MODEL).exists():
                kept = (path / MODEL).rename(path / f"{MODEL}-step-{step}")
                log.info("training on; the finished model is kept as %s", kept)


def _keeps_vocabulary(settings: Train) -> bool:
    """Whether a source's pieces keep their labels."""
    return not (settings.finetune.new_tokenizer or settings.tokenizer.path)


def _utterance_seconds(data: TrainingSet, origin: StoredModel | None) -> float | None:
    """The length within which 99 % of the training utterances lie. A fine-tuned model keeps its source's, if longer."""
    seconds = round(float(np.percentile(data.durations, 99)), 2)
    if origin is None:
        return seconds
    inherited = origin.config.get("utterance_seconds")
    return None if inherited is None else max(inherited, seconds)

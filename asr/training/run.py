"""One launch of a run: start it or find where it stopped, train, and write the model folder."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from omegaconf import DictConfig, OmegaConf

from asr.config import flatten, instantiate, plain
from asr.data.corpus import Corpus
from asr.errors import InputError
from asr.files import write_text
from asr.records import Utterance
from asr.store import open_model
from asr.store.checkpoint import CHECKPOINTS, Checkpoint, newest_checkpoint
from asr.store.folder import MODEL, StoredModel, build_network, save_folder
from asr.text import Tokenizer
from asr.training import finetune
from asr.training.feed import Feed, fingerprint, make_tokenizer, read_splits
from asr.training.memory import fitting_batch
from asr.training.module import TransducerModule
from asr.training.progress import Length, Progress
from asr.training.reporting import Reporter
from asr.training.saving import Saver
from asr.training.step import training_setup
from asr.training.validation import Validator

log = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 8  # the loader workers of a killed job hold its lock for up to 5
RUN_CONFIG = "train.yaml"
FIXED = ("model.", "tokenizer.kind", "tokenizer.vocab_size", "seed", "optim.muon", "finetune.freeze", "corpus.")


def train(config: DictConfig, overrides: Sequence[str] = ()) -> int:
    """Returns the signal that stopped the run, or 0.

    `overrides` are those that made `config`. Fine-tuning keeps them above what it takes from its source.
    """
    folder, length = Path(config.run.dir), Length.of(config.trainer.max_epochs, config.trainer.max_steps)
    instantiate(config.loss)  # a combination that makes no sense is refused before any work
    corpus = Corpus(Path(config.data.dir))
    utterances, dev = read_splits(corpus, config.data.train, "train"), read_splits(corpus, config.data.dev, "dev")
    identity = fingerprint(utterances)
    trainer = _trainer(config.trainer)

    with _claim(folder, trainer.is_global_zero):
        checkpoint, origin = newest_checkpoint(folder / CHECKPOINTS), None
        if checkpoint:
            if config.finetune["from"]:
                finetune.inherit(config, checkpoint.config["model"], overrides)
            _refuse_changes(checkpoint, config, identity)
            if length.fraction(Progress(**checkpoint.progress)) >= 1:
                if trainer.is_global_zero and not (folder / MODEL).exists():
                    save_folder(checkpoint.model(), folder / MODEL)
                log.info("%s is already finished. Raise trainer.max_epochs or max_steps to train on.", folder)
                return 0
        elif (folder / MODEL).exists():
            raise InputError(f"{folder} holds a finished model and no checkpoint to continue; choose another run.dir")
        elif config.finetune["from"]:
            origin = open_model(Path(config.finetune["from"]))
            finetune.inherit(config, origin.config, overrides)

        module = _assemble(config, trainer, utterances, identity, checkpoint, origin)
        del checkpoint, origin
        if trainer.is_global_zero:
            write_text(folder / RUN_CONFIG, OmegaConf.to_yaml(config))
            if (folder / MODEL).exists():
                kept = (folder / MODEL).rename(folder / f"{MODEL}-step-{module.progress.step}")
                log.info("training on; the finished model is kept as %s", kept)
        return _fit(trainer, module, dev, folder)


def _assemble(
    config: DictConfig,
    trainer: lightning.Trainer,
    utterances: list[Utterance],
    identity: dict[str, Any],
    checkpoint: Checkpoint | None,
    origin: StoredModel | None,
) -> TransducerModule:
    """The module as it stood at `checkpoint`, or else at the start: from `origin`'s weights, or from scratch."""
    if checkpoint:
        tokenizer = Tokenizer(checkpoint.tokenizer)
    elif origin and not (config.finetune.new_tokenizer or config.tokenizer.path):
        tokenizer = origin.tokenizer
    else:
        tokenizer = make_tokenizer(config.tokenizer, utterances)
    feed = Feed(config, utterances, tokenizer)
    if config.data.batch_seconds == "auto":
        for key, value in (checkpoint.config["data"] if checkpoint else fitting_batch(config, feed, trainer)).items():
            if key.startswith("batch_"):
                config.data[key] = value

    torch.manual_seed(config.seed)
    network = build_network(plain(config.model), tokenizer.size)
    network.encoder.initialise()
    gains = {}
    if origin:
        gains = finetune.load_weights(network, origin, feed, config.finetune.reset)
    elif not checkpoint:
        network.feature_mean, network.feature_std = feed.feature_statistics(network.frontend)
    finetune.freeze(network, config.finetune.freeze)
    module = TransducerModule(config, network, feed, identity)
    module.gains = gains
    if checkpoint:
        module.resume(checkpoint)
        log.info("resuming from %s", checkpoint.path)
    millions = sum(parameter.numel() for parameter in network.parameters()) / 1e6
    log.info(
        f"{millions:.1f} M parameters, {tokenizer.size} pieces, {len(feed.utterances):,} utterances "
        f"({feed.durations.sum() / 3600:.2f} h) in batches of {config.data.batch_seconds:g} s, "
        f"{trainer.precision} on {trainer.world_size} x {trainer.strategy.root_device.type}"
    )
    return module


def _fit(trainer: lightning.Trainer, module: TransducerModule, dev: list[Utterance], folder: Path) -> int:
    config, length = module.config, module.length
    validator = Validator(module, dev)
    saver = Saver(module, validator, folder / CHECKPOINTS)
    trainer.callbacks += [validator, Reporter(module, validator, folder), saver]  # type: ignore[attr-defined]
    trainer.fit_loop.max_epochs = length.epochs - module.progress.epoch if length.epochs else -1
    trainer.fit_loop.epoch_loop.max_steps = length.steps - module.progress.step if length.steps else -1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*(LeafSpec|length of .DataLoader).*")
        warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ only along sizes of 1
        trainer.fit(module)

    finished = module.fraction() >= 1
    if finished and trainer.is_global_zero:
        weights = module.average or module.network.state_dict()
        save_folder(StoredModel(plain(config.model), module.feed.tokenizer, weights, folder), folder / MODEL)
        wer = f", dev WER {validator.metrics['dev_wer']:.2f} %" if validator.metrics else ""
        log.info("finished after %d steps%s; the model is in %s", module.progress.step, wer, folder / MODEL)
    elif not finished:
        log.info("stopped and saved at step %d; run the same command to continue", module.progress.step)
    # Launchers kill a job once any rank fails, so only rank 0, which may still be saving, reports the signal.
    return 0 if finished or not trainer.is_global_zero else saver.signal


def _trainer(config: DictConfig) -> lightning.Trainer:
    """Lightning's settings pass through. Epochs, dev WER, logs and checkpoints are ours, so that they span launches."""
    settings = plain(config)
    device, precision = training_setup(config)
    if (
        device.type == "cpu"
        and settings["strategy"] == "auto"
        and (settings["devices"], settings["num_nodes"]) != (1, 1)
    ):
        # Otherwise DDP regroups the gradients after a launch's first step, which changes how their sums round.
        settings["strategy"] = "ddp_find_unused_parameters_true"
    settings |= {
        "accelerator": device.type if settings["accelerator"] == "auto" else settings["accelerator"],
        "precision": precision,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "limit_train_batches": None,
        "limit_val_batches": 0,
        "reload_dataloaders_every_n_epochs": 1,
        "use_distributed_sampler": False,
    }
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        return lightning.Trainer(**settings)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"bad trainer setting: {error}") from None


@contextmanager
def _claim(folder: Path, first_rank: bool) -> Iterator[None]:
    """Hold the run folder against other jobs, and copy the log into it. Other ranks report only trouble."""
    logger = logging.getLogger("asr")
    with ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO if first_rank else logging.WARNING)
        if first_rank:
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=LOCK_WAIT_SECONDS))
            except filelock.Timeout:
                raise InputError(f"another job is training in {folder}") from None
        handler = logging.FileHandler(folder / "train.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
        stack.callback(handler.close)
        stack.callback(logger.removeHandler, handler)
        yield


def _refuse_changes(checkpoint: Checkpoint, config: DictConfig, corpus: dict[str, Any]) -> None:
    before = dict(flatten(checkpoint.config | {"corpus": checkpoint.corpus}))
    now = dict(flatten(plain(config) | {"corpus": corpus}))
    changed = [key for key in before | now if key.startswith(FIXED) and before.get(key) != now.get(key)]
    changes = [f"{key}: {before.get(key)} -> {now.get(key)}" for key in changed if not key.endswith(".dropout")]
    if config.tokenizer.path and Path(config.tokenizer.path).read_bytes() != checkpoint.tokenizer:
        changes.append(f"tokenizer.path: {config.tokenizer.path} is not the run's tokenizer")
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"{checkpoint.path} belongs to a different run; undo this or choose another run.dir:{listed}")

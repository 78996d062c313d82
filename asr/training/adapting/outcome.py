"""Before and after: measuring the source, choosing the model that a run hands back, and saying what has changed."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import lightning

from asr.core.markdown import markdown_table
from asr.core.records import Utterance
from asr.inference import Recognizer
from asr.scoring import Score
from asr.store import StoredModel
from asr.store.checkpoint import BEST, CHECKPOINTS, Checkpoint, load_checkpoint
from asr.text.style import count_capitals, count_marks
from asr.training.adapting.adaptation import Adaptation
from asr.training.validation import Validator, dev_score, overall_wer

log = logging.getLogger(__name__)

GENERAL = "general"


class Measured(NamedTuple):
    """A model on one dev set."""

    score: Score
    marks: int  # of punctuation, in its text
    capitals: int


def measure(recognizer: Recognizer, utterances: Sequence[Utterance]) -> Measured:
    score, texts = dev_score(recognizer, utterances)
    written = " ".join(texts)
    return Measured(score, count_marks(written), count_capitals(written))


class Outcome(lightning.Callback):
    """Measures the source before the first step, and the run's best model after the last. All ranks take part."""

    def __init__(self, validator: Validator) -> None:
        self.validator = validator
        self.general: list[Utterance] = []
        self.before: dict[str, Measured] = {}  # by the dev set's name
        # Once the run has ended:
        self.best: Checkpoint | None = None
        self.table = ""

    @property
    def sets(self) -> dict[str, Sequence[Utterance]]:
        own: dict[str, Sequence[Utterance]] = {}
        for name, utterances in self.validator.dev.items():
            note = ", model-labelled" if name in self.validator.model_labelled else ""
            own[f"dev of {name}{note}"] = utterances
        return own | ({GENERAL: self.general} if self.general else {})

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if not module.adaptation:
            return
        if not self.validator.dev:
            log.warning("with no dev data, nothing checks that the adapted model is better than its source")
        for name, utterances in self.sets.items():
            log.info("measuring the source on %s, %s", name, _size(utterances))
            self.before[name] = measure(module.adaptation.source, utterances)
            log.info("  WER %.2f %%", self.before[name].score.wer)
        module.lineage.source_wer = _dev_wer(self.before) if self.validator.dev else None

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if not (module.adaptation and module.fraction() >= 1):
            return
        adaptation: Adaptation = module.adaptation
        trainer.strategy.barrier()  # the first rank may be writing the best checkpoint
        self.best = best_checkpoint(module.checkpoint(Path()), Path(module.settings.run.dir))
        after = self.before
        if self.best:
            weights = {name: each.to(module.device) for name, each in (self.best.average or self.best.weights).items()}
            recognizer = adaptation.recognizer(adaptation.model(weights))
            after = {name: measure(recognizer, utterances) for name, utterances in self.sets.items()}
        # It may have been best on an earlier launch's dev data.
        if self.validator.dev and _dev_wer(after) > _dev_wer(self.before):
            self.best = None
            after = self.before
        self.table = _table(self.sets, self.before, after)


def best_checkpoint(last: Checkpoint, run: Path) -> Checkpoint | None:
    """Of a finished adaptation whose `last` checkpoint this is. None if none of them is as good as the source."""
    best_wer = last.progress["best_wer"]
    source_wer = last.base and last.base["dev_wer"]
    if best_wer is None or source_wer is None:
        return last if source_wer is None else None
    return load_checkpoint(run / CHECKPOINTS / BEST) if best_wer <= source_wer else None


def finished_model(best: Checkpoint | None, origin: StoredModel) -> StoredModel:
    if best is None:
        log.warning("training made nothing as good on dev as the source, so the run's model is the source, unchanged")
        return origin
    log.info("the run's model is that of step %d", best.progress["step"])
    return best.model(origin)


def _dev_wer(by_name: Mapping[str, Measured]) -> float:
    """Over the run's own dev sets."""
    return overall_wer([measured.score for name, measured in by_name.items() if name != GENERAL])


def _size(utterances: Sequence[Utterance]) -> str:
    return f"{len(utterances):,} utterances, {sum(each.duration for each in utterances) / 60:.1f} min"


def _table(sets: Mapping[str, Sequence[Utterance]], before: dict[str, Measured], after: dict[str, Measured]) -> str:
    rows = [["Before -> after", "Size", "WER, %", "Punctuation marks", "Capitals"]]
    for name, utterances in sets.items():
        old, new = before[name], after[name]
        wers = f"{old.score.wer:.2f} -> {new.score.wer:.2f}"
        changes = wers, f"{old.marks} -> {new.marks}", f"{old.capitals} -> {new.capitals}"
        rows.append([name, _size(utterances), *changes])
    return markdown_table(rows) if sets else ""

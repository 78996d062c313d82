"""Transcripts that a model wrote are marked wherever their corpus is described."""

import logging

import numpy as np
import soundfile
from tones import train_arguments

from asr.cli.commands.prepare import write_corpus
from asr.core.records import Utterance
from asr.data.corpus import Corpus
from asr.data.sources import Source
from asr.settings.compose import compose, plain
from asr.settings.schema import Train
from asr.settings.typed import typed
from asr.training.adapting.outcome import Outcome
from asr.training.corpora import read_splits
from asr.training.validation import Validator


def test_only_the_model_labelled_split_is_marked(tmp_path, capsys, caplog):
    for name in ("people", "model"):
        soundfile.write(tmp_path / f"{name}.wav", np.full(8000, len(name) / 10), 16000)
    by_people = Source({"train": [Utterance("a", str(tmp_path / "people.wav"), "one")]}, path=tmp_path / "people")
    labelled = {"train-more": [Utterance("b", str(tmp_path / "model.wav"), "two")]}
    by_model = Source(labelled, path=tmp_path / "model", labelled_by="teacher")
    write_corpus("table", by_people, tmp_path / "data")
    capsys.readouterr()

    write_corpus("table", by_model, tmp_path / "data")
    corpus = Corpus(tmp_path / "data")
    assert [info.labelled_by for info in corpus.splits.values()] == [None, "teacher"]
    assert ["model-labelled by teacher" in line for line in capsys.readouterr().out.splitlines()] == [False, True]
    with caplog.at_level(logging.INFO, "asr"):
        read_splits(corpus, ["train", "train-more"], "train")
    assert caplog.messages == [f"train-more of {corpus.folder} is model-labelled by teacher"]

    def measured(train, dev):
        validator = Validator(typed(Train, plain(compose("train", train_arguments("DATA", "RUN")[1:]))).trainer)
        validator.set_dev(read_splits(corpus, dev, "dev"), read_splits(corpus, train, "train"))
        validator.dev.setdefault("data", [])  # as when utterances are held out
        return list(Outcome(validator).sets)

    assert measured(["train-more"], ["train"]) == measured(["train"], []) == ["dev of data"]
    assert measured(["train"], ["train-more"]) == measured(["train-more"], []) == ["dev of data, model-labelled"]

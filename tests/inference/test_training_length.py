"""A model records how long its training utterances were."""

import numpy as np
import pytest
from tones import train_arguments

import asr
from asr.data.corpus import Corpus


def test_a_run_records_the_length_and_keeps_it_when_resumed_or_fine_tuned(tmp_path, data, asr_command):
    def train(name, *settings):
        asr_command(*train_arguments(data, tmp_path / name, "data.dev=[]", "trainer.max_steps=1", *settings))
        return asr.load(tmp_path / name).network.utterance_seconds

    durations = [utterance.duration for utterance in Corpus(data).read("train-clean-5")]
    recorded = train("first")
    assert recorded == pytest.approx(np.percentile(durations, 99), abs=0.01)
    assert train("first", "trainer.max_steps=2") == recorded
    assert train("shorter", f"finetune.from={tmp_path / 'first'}", "data.max_seconds=1") == recorded

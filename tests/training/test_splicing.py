"""`data.word_runs`: runs of one word, spliced into the training audio."""

from itertools import groupby

import numpy as np
import pytest
import torch
from folders import TESTS
from jobs import EVERY_STEP, final_weights, rewind
from tones import PITCHES, train_arguments

from asr.audio.samples import frame_power, runs
from asr.data.augment import WaveformAugment
from asr.data.batches import BatchOrder
from asr.data.corpus import Corpus
from asr.data.loading import BatchReader
from asr.store import open_model
from asr.training.splicing import splice_runs

RUNS = "data.word_runs=1"


@pytest.fixture(scope="module")
def toy():
    stored = open_model(TESTS / "toys/rnnt")
    return stored.build(), stored.tokenizer


def read_batch(data, tokenizer):
    utterances = Corpus(data).read("train-clean-5")
    return BatchReader(tokenizer, WaveformAugment())[BatchOrder(utterances, [1.0] * len(utterances), 0, 1.0)]


def texts(batch, tokenizer):
    rows = zip(batch.labels.tolist(), batch.label_lengths.tolist(), strict=True)
    return ["".join(tokenizer.pieces[label] for label in row[:size]).split("\u2581")[1:] for row, size in rows]


def tones_in(clip):
    """The words, by the pitch of each loud stretch."""
    pitches = [
        np.abs(np.fft.rfft(clip[160 * first : 160 * last], 16_000)).argmax()
        for first, last in runs(frame_power(clip, 160) > 1e-3)
    ]
    return [min(PITCHES, key=lambda word: abs(PITCHES[word] - pitch)) for pitch in pitches]


def test_spliced_audio_says_its_labels_and_fits_the_batch(data, toy):
    network, tokenizer = toy
    batch = read_batch(data, tokenizer)
    spliced = splice_runs(batch, network.train(), tokenizer, share=1.0)
    written = texts(spliced, tokenizer)
    assert np.mean([tones_in(clip) == words for clip, words in zip(spliced.clips(), written, strict=True)]) > 0.9
    assert np.mean([max(len(list(run)) for _, run in groupby(words)) > 1 for words in written]) > 0.9
    assert spliced.audio.shape[1] <= batch.audio.shape[1]
    assert all(module.training for module in network.modules())


def test_the_other_utterances_and_those_with_no_labels_stay_as_they_are(data, toy):
    network, tokenizer = toy
    batch = read_batch(data, tokenizer)
    batch.label_lengths[:20] = 0
    batch.samples[20:30] = 160  # too short for their labels
    spliced = splice_runs(batch, network, tokenizer, share=0.5)
    is_same = [np.array_equal(*pair) for pair in zip(batch.clips(), spliced.clips(), strict=True)]
    assert all(is_same[:30]) and 0.3 < np.mean(is_same[30:]) < 0.7
    pairs = zip(texts(batch, tokenizer), texts(spliced, tokenizer), is_same, strict=True)
    assert all(before == after for before, after, same in pairs if same)


def test_a_run_with_splices_differs_from_one_without_and_resumes_exactly(tmp_path, data, asr_command):
    settings = *EVERY_STEP, "trainer.max_steps=5", "data.dev=[]", "loss.consistency_weight=0.2"
    asr_command(*train_arguments(data, tmp_path / "plain", *settings))
    arguments = train_arguments(data, tmp_path / "runs", *settings, RUNS)
    asr_command(*arguments)
    expected = final_weights(tmp_path / "runs")
    assert not torch.equal(expected["ctc.weight"], final_weights(tmp_path / "plain")["ctc.weight"])
    rewind(tmp_path / "runs", 3)
    asr_command(*arguments)
    torch.testing.assert_close(final_weights(tmp_path / "runs"), expected, rtol=0, atol=0)


def test_splices_need_a_ctc_layer(tmp_path, data, asr_command):
    printed = asr_command(*train_arguments(data, tmp_path, RUNS, "loss.ctc_weight=0"), status=1)
    assert "data.word_runs has no effect without loss.ctc_weight" in printed.err

"""Live streams of models that were not trained to stream."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from rapidfuzz.distance import Levenshtein
from talks import talk
from tones import speak

import asr
from asr.core.records import Word
from asr.inference.buffers import first_new_word

TOYS = Path(__file__).parents[1] / "toys"


def said(words):
    return " ".join(word.word for word in words)


@pytest.mark.parametrize(("toy", "decoder"), [("tdt", "greedy"), ("tdt", "modified_beam"), ("rnnt", "ctc_greedy")])
def test_words_become_stable_within_the_right_context(toy, decoder):
    recognizer = asr.load(TOYS / toy, [f"decoder={decoder}"])
    spoken = talk(8, pause=0.4)
    stream = recognizer.stream()
    stable = []
    guesses = 0
    longest_wait = recognizer.right_context_ms + 160  # a word's time moves by a frame or two between buffers
    for end in range(1600, len(spoken.samples) + 1600, 1600):
        stream.feed(spoken.samples[end - 1600 : end])
        update = stream.read()
        assert all(end / 16 - 1000 * word.end <= longest_wait for word in update.stable)
        stable += update.stable
        guesses += bool(update.provisional)
    assert len(stable) > 30 and guesses > 50
    found = said([*stable, *stream.finish().stable]).split()
    assert Levenshtein.distance(found, " ".join(spoken.sentences).split()) <= 1  # the toys double a word now and then


def test_streams_in_any_pieces_and_in_a_batch_give_what_each_does_alone():
    recognizer = asr.load(TOYS / "rnnt", ["chunk_ms=700"])
    clips = [talk(count, seed=count, pause=0.3).samples for count in (1, 6, 3)]
    results = recognizer.transcribe(clips)
    assert all(result.words and result.scores is None for result in results)
    rng = np.random.default_rng(0)
    queues = [np.split(clip, np.sort(rng.integers(len(clip), size=9))) for clip in clips]
    streams = [recognizer.stream() for _ in clips]
    for pieces in zip(*queues, strict=True):
        for stream, piece in zip(streams, pieces, strict=True):
            stream.feed(piece)
        recognizer.advance(streams)
    for stream, result in zip(streams, results, strict=True):
        found = stream.finish().stable
        assert [(word.word, word.start) for word in found] == [(word.word, word.start) for word in result.words]
    with pytest.raises(asr.InputError, match="has ended"):
        streams[0].feed(clips[0])
    with pytest.raises(asr.InputError, match="that started it"):
        asr.load(TOYS / "rnnt").advance(streams)


def test_the_buffer_stays_short_and_silence_costs_nothing(monkeypatch):
    recognizer = asr.load(TOYS / "rnnt")
    encode = recognizer.encoder.unprojected
    heard = []
    monkeypatch.setattr(recognizer.encoder, "unprojected", lambda clips, _: heard.extend(clips) or encode(clips))
    stream = recognizer.stream()
    for second in np.split(talk(16, pause=0.2).samples[: 20 * 16_000], 20):
        stream.feed(second)
        stream.read()
        assert sum(map(len, stream._pieces)) <= 7.1 * 16_000
    stream.feed(np.zeros(5 * 16_000))
    stream.read()
    heard.clear()
    stream.feed(np.zeros(30 * 16_000))
    assert not stream.read().stable and not heard


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ([("so", 0.0), ("Very", 0.55), ("well", 0.9)], 2),  # it has moved, and changed its case
        ([("so", 0.0), ("very", 0.5), ("very", 0.7), ("well", 1.0)], 2),  # it is said twice
        ([("so", 0.0), ("vary", 0.4), ("well", 0.7)], 2),  # it is now heard as another word
        ([("well", 0.7)], 0),  # it is no longer heard
        ([("so", 0.0), ("very", 0.4), ("much", 0.6), ("very", 2.0)], 2),
        ([], 0),
    ],
)
def test_new_words_follow_the_last_stable_one(heard, expected):
    stable = [Word("so", 0.0, 0.3, 1), Word("very", 0.4, 0.7, 1)]
    assert first_new_word(stable, [Word(word, start, start + 0.2, 1) for word, start in heard]) == expected


def test_the_command_and_an_export_stream(tmp_path, run, asr_command):
    soundfile.write(tmp_path / "a.wav", np.r_[speak("DO RE"), np.zeros(48_000), speak("MI FA")], 16_000)
    assert asr_command("stream", run, tmp_path / "a.wav").out == "DO RE\nMI FA\n"
    printed = asr_command("stream", run, tmp_path / "a.wav", "--endpoint-ms", 2000, "--format", "json")
    assert sum(json.loads(line)["endpoint"] for line in printed.out.splitlines()) == 2
    exported = asr.load(TOYS.parent / "formats/1/export")
    stream = exported.stream()
    stream.feed(speak("DO RE"))
    assert said(stream.finish().stable) == exported.transcribe(speak("DO RE"))[0].text

"""A recording with one speaker on each channel."""

import json

import numpy as np
import pytest
import soundfile
from folders import TESTS
from tones import speak

import asr
from asr.inference.formats import FORMATS


@pytest.fixture(scope="module")
def call():
    """[samples, channels]: the second speaker starts while the first is speaking."""
    samples = np.zeros((64_000, 2), np.float32)
    for channel, start, text in ((0, 0, "DO RE MI"), (1, 5600, "FA DO"), (0, 48_000, "RE")):
        samples[start:, channel][: len(speak(text))] = speak(text)
    return samples


@pytest.mark.parametrize(("model", "settings"), [("rnnt", []), ("streaming", ["chunk_ms=320"])])
def test_each_channel_gives_its_own_words_turn_by_turn(call, model, settings):
    (result,) = asr.load(TESTS / "toys" / model, settings).transcribe(call)
    assert result.text == "DO RE MI FA DO RE"
    assert [word.channel for word in result.words] == [0, 0, 0, 1, 1, 0]


def test_every_format_marks_the_channel(tmp_path, call):
    soundfile.write(tmp_path / "call.wav", call, 16_000)
    (result,) = asr.load(TESTS / "toys/rnnt").transcribe(tmp_path / "call.wav")
    written = {name: write("call", result) for name, write in FORMATS.items()}
    turns = ["[channel 0] DO RE MI", "[channel 1] FA DO", "[channel 0] RE"]
    assert written["text"] == " ".join(turns) + "\n"
    assert [word["channel"] for word in json.loads(written["json"])["words"]] == [0, 0, 0, 1, 1, 0]
    assert [line.split()[1] for line in written["ctm"].splitlines()] == ["1", "1", "1", "1", "2", "2"]
    for subtitles in (written["srt"], written["vtt"]):
        assert [line for line in subtitles.splitlines() if "channel" in line] == turns


def test_one_speaker_is_never_marked_and_never_cancelled():
    clip = speak("DO RE MI")
    for result in asr.load(TESTS / "toys/rnnt").transcribe([np.c_[clip, -clip], np.c_[0 * clip, clip]]):
        assert FORMATS["text"]("a", result) == "DO RE MI\n"

"""Pauses and channels with Parakeet's weights, on clips that went wrong."""

import numpy as np
import pytest
from joined_clips import joined
from parakeet_cases import clip, needs_parakeet, parakeet, recognizer
from sounds import STEADY, without_speech

from asr.audio.reading import read_audio
from asr.scoring import score

pytestmark = needs_parakeet


def errors_between(expected, found):
    return score({"clip": expected}, {"clip": found}).errors


@pytest.fixture(scope="module")
def two_sentences():
    clips = [read_audio(clip(name)) for name in ("237-126133-0013", "6930-75918-0010")]
    return clips, [result.text for result in parakeet().transcribe(clips)]


@pytest.mark.parametrize("decoder", ["greedy", "modified_beam"])
def test_one_word_amid_silence_is_written(decoder):
    (result,) = recognizer(f"decoder={decoder}").transcribe(np.pad(read_audio(clip("an38-fejs-b")), 16_000))
    assert result.text == "Go." and result.words[0].start >= 1


@pytest.mark.parametrize(("pause", "level"), [(8, 0), (8, 0.003), (0.7, 0)])
def test_the_sentence_after_a_pause_is_written(two_sentences, pause, level):
    clips, texts = two_sentences
    (result,) = parakeet().transcribe(joined(clips, [pause], level))
    assert errors_between(" ".join(texts), result.text) <= 1


def test_a_long_s_is_not_cut_out_of_a_sentence():
    (result,) = parakeet().transcribe(clip("1089-134686-0012"))
    assert result.text.startswith("Her eyes seemed to regard him") and result.text.endswith("approached her.")


def test_a_sentence_that_starts_abruptly_is_written():
    (result,) = parakeet().transcribe(read_audio(clip("1089-134686-0012"), start=1.21))
    assert "did not humiliate the sinner" in result.text


def test_two_speakers_at_once_on_two_channels_are_both_written(two_sentences):
    clips, texts = two_sentences
    length = max(map(len, clips))
    (result,) = parakeet().transcribe(np.stack([np.pad(one, (0, length - len(one))) for one in clips], axis=1))
    for channel, text in enumerate(texts):
        assert errors_between(text, " ".join(word.word for word in result.words if word.channel == channel)) <= 1


@pytest.mark.parametrize("hotwords", [None, ["thank you very much"]])
def test_silence_noise_and_tones_give_no_words(hotwords):
    clips = [samples for _, samples in without_speech(STEADY, each=10)]
    results = recognizer("decoder=modified_beam").transcribe(clips, hotwords)
    assert [result.text for result in results] == [""] * 100

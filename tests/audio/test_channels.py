import numpy as np
import pytest
import soundfile
from sounds import speech

from asr.audio.channels import separate_voices
from asr.audio.reading import read_audio


def voices_of(*channels):
    return separate_voices(np.array(channels, np.float32))


def in_a_room(samples, seed):
    echoes = np.random.default_rng(seed).normal(0, 0.07, 8000) * 10 ** np.linspace(0, -3, 8000)
    size = len(samples) + len(echoes)
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(echoes, size), size)[: len(samples)]


def test_an_inverted_channel_does_not_cancel_the_other(tmp_path):
    one = speech("john")
    soundfile.write(tmp_path / "a.wav", np.c_[one, -one], 16_000, "FLOAT")
    (voice,) = voices_of(one, -one)
    assert np.allclose(voice.samples, one) and np.allclose(read_audio(tmp_path / "a.wav"), one)


def test_channels_with_the_same_speech_are_mixed():
    one, other = speech("john"), speech("cori")
    for channels in (
        (one, 0.01 * one),
        (one, np.roll(one, 100)),
        (in_a_room(one, 0), in_a_room(one, 1)),
        (one + 0.5 * other, other + 0.5 * one),
    ):
        assert len(voices_of(*channels)) == 1


@pytest.mark.parametrize("gain", [1, 0.03])
def test_two_speakers_at_once_are_kept_apart_and_whole(gain):
    one, other = speech("john"), gain * speech("cori")
    first, second = voices_of(one, other, one)
    assert first.channel in (0, 2) and np.allclose(first.samples, one)
    assert second.channel == 1 and np.array_equal(second.samples, other)


def test_crosstalk_is_silenced():
    quiet = np.zeros(160_000)
    one, other = np.r_[speech("john"), quiet], np.r_[quiet, speech("cori")]
    hiss = np.random.default_rng(0).normal(0, 3e-4, len(one))
    first, second = voices_of(one + 0.1 * np.roll(other, 30) + hiss, other + 0.1 * np.roll(one, 30) + hiss[::-1])
    assert first.samples[165_000:].std() < 0.005 * other.std() and second.samples[:155_000].std() < 0.005 * one.std()
    assert (first.samples - one)[:155_000].std() < 0.02 * one.std()

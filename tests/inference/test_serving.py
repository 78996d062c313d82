"""A recogniser inside a server: shared by threads, and given audio that is not in a file of its own."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from containers import SENTENCE, encode
from folders import TESTS
from tones import PITCHES, speak

import asr


@pytest.fixture(scope="module")
def recognizer():
    return asr.load(TESTS / "toys/streaming", ["decoder=modified_beam"])


def test_threads_get_the_single_threaded_results(recognizer):
    rng = np.random.default_rng(0)
    clips = [speak(" ".join(rng.choice(list(PITCHES), 5)), seed=seed) for seed in range(16)]

    def recognise(clip):
        stream = recognizer.stream()
        stream.feed(clip)
        return recognizer.transcribe(clip)[0].text, [word.word for word in stream.finish().stable]

    expected = [recognise(clip) for clip in clips]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(recognise, clips)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert recognise(clips[0]) == expected[0]


class Upload(io.RawIOBase):
    """It can be read only once."""

    def __init__(self, data):
        self.readinto = io.BytesIO(data).readinto

    def readable(self):
        return True


def test_bytes_and_open_files_are_read_like_paths(tmp_path, recognizer):
    path = encode(tmp_path / "a.wav", "pcm_s16le", 44_100, "stereo")
    data = path.read_bytes()
    with path.open("rb") as file:
        for audio in (data, bytearray(data), file, io.BytesIO(data), Upload(data), [data]):
            assert [result.text for result in recognizer.transcribe(audio)] == [SENTENCE]
        assert not file.closed
    with path.open() as text:
        for bad, message in ((b"no audio", "cannot read input 1"), (b"", "input 1"), (text, "binary"), (file, "open")):
            with pytest.raises(asr.InputError, match=message):
                recognizer.transcribe([data, bad])


def test_arrays_are_taken_at_their_sample_rate(recognizer):
    mono = speak(SENTENCE, 44_100)
    inputs = [mono, np.c_[mono, mono], (mono * 32767).astype(np.int16), mono[:0]]
    results = recognizer.transcribe(inputs, sample_rate=44_100)
    assert [result.text for result in results] == [SENTENCE] * 3 + [""]
    assert results[0].seconds == pytest.approx(len(mono) / 44_100, abs=1e-3)
    with pytest.raises(asr.InputError, match=r"sample rate of 44\.1 Hz"):
        recognizer.transcribe(mono, sample_rate=44.1)


def test_nbest_holds_for_one_call(recognizer):
    clip = speak(SENTENCE)
    assert len({result.text for result in recognizer.transcribe(clip, nbest=3)[0].nbest}) == 3
    assert recognizer.transcribe(clip)[0].nbest == ()
    with pytest.raises(asr.InputError, match="nbest=5 must be from 1"):
        recognizer.transcribe(clip, nbest=5)


def test_the_last_word_is_whole_when_the_audio_ends_with_it(recognizer):
    texts = [f"DO MI {word}" for word in PITCHES]
    clips = [speak(text, seed=seed)[:-2200] for seed, text in enumerate(texts)]
    assert [result.text for result in recognizer.transcribe(clips)] == texts
    for text, clip in zip(texts, clips, strict=True):
        stream = recognizer.stream()
        stream.feed(clip)
        words = stream.finish().stable
        assert [word.word for word in words] == text.split() and words[-1].end <= len(clip) / 16_000

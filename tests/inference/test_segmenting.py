"""What reaches the encoder: all speech, no long pause, and nothing much longer than a training utterance."""

from itertools import pairwise, product

import numpy as np
import pytest
from folders import TESTS
from joined_clips import joined
from sounds import CHANGING, STEADY, melody, noise, sine, speech, without_speech
from tones import speak

import asr
from asr.audio.samples import frame_power
from asr.inference import jobs, listeners, segmenting
from asr.inference.segmenting import WindowLimits, sections, speech_spans, tiling_spans

TEXTS = ["DO RE MI FA", "FA MI RE DO", "MI DO FA RE"] * 4


def toy(*overrides):
    recognizer = asr.load(TESTS / "toys/rnnt", overrides)
    recognizer.network.utterance_seconds = 1.5
    return recognizer


def kept(samples):
    mask = np.zeros(len(samples), bool)
    for start, end in speech_spans(samples.astype(np.float32), WindowLimits()):
        mask[start:end] = True
    return mask


@pytest.mark.parametrize(
    ("decoder", "level", "longest"), [("greedy", 0, 10), ("greedy", 0.003, 10), ("modified_beam", 0.003, 1)]
)
def test_joined_clips_give_their_own_words_at_the_recordings_times(decoder, level, longest, monkeypatch):
    monkeypatch.setattr(segmenting, "SECTION_SECONDS", 6)
    monkeypatch.setitem(jobs.GROUP_SECONDS, "cpu", 10)
    recognizer, clips = toy(f"decoder={decoder}"), [speak(text, seed=seed) for seed, text in enumerate(TEXTS)]
    pauses = np.random.default_rng(0).uniform(0.2, longest, len(clips) - 1)
    (result,) = recognizer.transcribe(joined(clips, pauses, level))
    assert result.text == " ".join(TEXTS)
    starts = np.cumsum([0, *(len(clip) / 16_000 + pause for clip, pause in zip(clips, pauses, strict=False))])
    alone = recognizer.transcribe(clips)
    expected = [start + word.start for start, one in zip(starts, alone, strict=True) for word in one.words]
    assert [word.start for word in result.words] == pytest.approx(expected, abs=0.25)


def test_silence_noise_and_tones_give_no_words_even_with_a_hotword():
    clips = [samples for _, samples in without_speech(STEADY, each=10)]
    assert len(clips) == 100
    for hotwords in (None, ["do re mi"]):
        results = toy("decoder=modified_beam").transcribe(clips, hotwords)
        assert sum(bool(result.text) for result in results) == 0


def test_bare_tones_are_left_out_but_not_faint_speech_under_them():
    rng, faint = np.random.default_rng(0), 0.01 * speech("john")[:80_000]
    busy = (sine(480, 80_000) + sine(620, 80_000)) * (sine(1, 80_000) > 0)
    for tones in (busy, *(CHANGING[kind](80_000, rng) for kind in ("beeps", "sweep") * 5)):
        assert not kept(np.round(0.1 * tones * 32768) / 32768).any()
        assert kept(0.1 * tones + faint).all()


def test_an_ordinary_utterance_reaches_the_encoder_unchanged():
    assert speech_spans(speech("cori")[8000:], WindowLimits()) == [(0, 152_000)]


def test_an_utterance_keeps_the_zeros_that_a_noise_gate_left_around_it():
    assert kept(np.pad(speech("john")[:48_000], 8000)).all()


def test_a_word_amid_digital_silence_is_heard_without_it():
    word = speak("FA")
    for padding in (3000, 16_000, 130_000):
        assert speech_spans(np.pad(word, padding), WindowLimits()) == [(padding, padding + len(word))]


def test_no_speech_is_left_out_however_quiet_or_noisy():
    rng, clean = np.random.default_rng(0), np.pad(speech("john"), 80_000)
    power = frame_power(clean, 320)
    is_speech = np.repeat(power > power.max() / 1000, 320)
    level = speech("john").std()
    for samples in (
        clean * 1e-3,
        clean + level * noise("white", len(clean), rng),
        clean + level * noise("pink", len(clean), rng),
        clean + 3 * level * STEADY["hum"](len(clean), rng),
    ):
        mask = kept(samples)
        assert mask[is_speech].all() and not mask[:32_000].any()
    assert kept(clean + 3 * level * melody(len(clean), rng)).all()
    assert kept(np.r_[speech("cori"), clean * 0.003])[160_000:][is_speech].all()


def test_noise_between_clips_is_left_out_to_its_edges():
    clip = speech("ljspeech")[:32_000] * np.hanning(32_000).astype(np.float32)
    mask = kept(joined([clip, clip], [0.4], level=0.003))
    assert not mask[32_000:38_400].any() and mask[:31_000].all() and mask[39_400:].all()


def test_speech_under_a_noise_that_starts_abruptly_is_kept():
    rng, talk = np.random.default_rng(0), speech("john")[:80_000]
    drowned = talk + 2 * talk.std() * noise("white", len(talk), rng)
    assert kept(np.pad(drowned, 8000))[8000:-8000].all()


def test_a_hiss_as_short_as_an_s_is_not_taken_for_such_noise():
    clip = speech("ljspeech")[:32_000] * np.hanning(32_000).astype(np.float32)
    assert kept(joined([clip, clip], [0.25], level=0.003)).all()


def test_windows_follow_the_training_length_and_meet_in_pauses():
    samples = np.random.default_rng(0).uniform(0.5, 1, 480_000) * np.sin(np.arange(480_000) / 200)
    samples *= 1 + 0.8 * np.sin(np.arange(480_000) / 1000)
    for second in (4, 9, 13.5, 19, 24.5):
        samples[int(second * 16_000) :][:3000] *= 0.01
    samples = samples.astype(np.float32)
    assert speech_spans(samples, WindowLimits.for_model(None)) == [(0, 480_000)]
    spans = speech_spans(samples, WindowLimits.for_model(6))
    assert len(spans) == 6 and all(before.end == after.start for before, after in pairwise(spans))
    assert all(samples[span.start - 500 : span.start + 500].max() < 0.02 for span in spans[1:])


def test_sections_and_alignment_spans_cover_every_sample(monkeypatch):
    monkeypatch.setattr(segmenting, "SECTION_SECONDS", 3)
    samples = joined([speech("john"), speech("cori")], [7.3])
    whole, in_pieces = (list(sections(np.array_split(samples[None], count, axis=1))) for count in (1, 77))
    assert [part.shape for part in whole] == [part.shape for part in in_pieces] and len(whole) > 4
    assert np.array_equal(np.concatenate(in_pieces, axis=1)[0], samples)
    spans = tiling_spans(samples, WindowLimits.for_model(2), frame=640)
    assert [span.start for span in spans] == [0, *(span.end for span in spans[:-1])] and spans[-1].end == len(samples)
    assert all(span.start % 640 == 0 and span.end - span.start < 3 * 16_000 for span in spans)


@pytest.mark.parametrize("heard_frames", [15, 0])
def test_speech_that_the_model_passed_over_is_heard_again(monkeypatch, heard_frames):
    recognizer = asr.load(TESTS / "toys/rnnt")
    encode = recognizer.encoder.unprojected

    def skipping(clips, progress):
        """It gives up on a long window, after 1.2 s or at once."""
        return [frames[:heard_frames] if len(frames) > 50 else frames for frames in encode(clips, progress)]

    monkeypatch.setattr(recognizer.encoder, "unprojected", skipping)
    clips = [speak(text, seed=seed) for seed, text in enumerate(TEXTS[:4])]
    (result,) = recognizer.transcribe(np.concatenate(clips))
    assert len(result.words) >= 15 and result.words[-1].end > result.seconds - 0.5


def test_phrases_that_confuse_a_model_together_are_heard_apart(monkeypatch):
    recognizer = toy()
    recognizer.network.utterance_seconds = 4
    encode = recognizer.encoder.unprojected

    def confused(clips, progress):
        """It knows only windows of one phrase."""
        return [frames / 8 if len(frames) > 30 else frames for frames in encode(clips, progress)]

    monkeypatch.setattr(recognizer.encoder, "unprojected", confused)
    monkeypatch.setattr(listeners, "spans_around_skips", lambda *_: [])
    recording = joined([speak(text, seed=seed) for seed, text in enumerate(TEXTS)], [0.25] * 11, 0.003)
    assert recognizer.transcribe(recording)[0].text == " ".join(TEXTS)
    monkeypatch.setattr(segmenting, "PHRASE_MODEL_SECONDS", 0)
    assert recognizer.transcribe(recording)[0].text != " ".join(TEXTS)


def test_the_n_best_of_a_long_clip_are_the_best_choices_from_its_windows():
    recognizer, clip = toy("decoder=beam", "nbest=3"), speak("DO RE MI FA " * 3)
    apart = recognizer.transcribe([clip[start:end] for start, end in speech_spans(clip, WindowLimits.for_model(1.5))])
    totals = [sum(part.scores.total for part in parts) for parts in product(*(result.nbest for result in apart))]
    found = [result.scores.total for result in recognizer.transcribe(clip)[0].nbest]
    assert len(apart) > 1 and found == pytest.approx(sorted(totals, reverse=True)[:3], abs=1e-3)


def test_progress_counts_the_pauses_too():
    seconds = []
    list(toy().transcribe_each([np.pad(speak("DO RE"), 80_000), np.zeros(32_000)], progress=seconds.append))
    assert sum(seconds) == pytest.approx(12 + len(speak("DO RE")) / 16_000)

"""A beep at a known time shows where each container puts the sound."""

import io
import logging

import numpy as np
import pytest
import soundfile
from containers import encode, film

from asr import InputError
from asr.audio.folders import audio_files
from asr.audio.reading import join_and_mix, measure_audio, read_audio, stream_channels
from asr.audio.samples import frame_power, runs

FORMATS = {"mp3": "libmp3lame", "flac": "flac", "m4a": "aac", "ts": "aac"}


@pytest.fixture(autouse=True)
def warnings_are_caught(monkeypatch):
    """The command, which other tests run, sends them to stderr alone."""
    monkeypatch.setattr(logging.getLogger("asr"), "propagate", True)


def beep_at(second, rate=48_000, seconds=3):
    samples = np.random.default_rng(0).normal(0, 0.01, rate * seconds).astype(np.float32)
    samples[round(second * rate) :][: rate // 5] += 0.5 * np.sin(2 * np.pi * 500 * np.arange(rate // 5) / rate)
    return samples


def beeps_in(samples):
    power = frame_power(samples, 160)
    return [first / 100 for first, last in runs(power > 0.02) if 17 < last - first < 23]


def salvaged(data):
    return join_and_mix(stream_channels(io.BytesIO(data), name="the file", salvage=True))


def encoded(folder, suffix, rate=48_000, layout="stereo"):
    options = {"movflags": "faststart"} if suffix == "m4a" else {}
    return encode(folder / f"a.{suffix}", FORMATS[suffix], rate, layout, beep_at(2.5, rate), **options).read_bytes()


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "aac"), ("mkv", "flac"), ("ts", "mp2")])
def test_sound_that_starts_late_or_has_a_gap_keeps_the_films_times(tmp_path, suffix, codec):
    late = film(tmp_path / f"late.{suffix}", codec, [beep_at(2.5)], delay=lambda time: 5)
    gap = film(tmp_path / f"gap.{suffix}", codec, [beep_at(2.5)], delay=lambda time: 3 * (time > 1))
    for path, expected in ((late, 7.5), (gap, 5.5)):
        assert beeps_in(read_audio(path)) == [pytest.approx(expected, abs=0.05)]
        assert beeps_in(read_audio(path, start=expected - 3, duration=3.4)) == [pytest.approx(3, abs=0.05)]
        assert measure_audio(path).samples / 48_000 == pytest.approx(expected + 0.5, abs=0.1)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_the_default_track_is_read(tmp_path, suffix):
    path = film(tmp_path / f"a.{suffix}", "aac", [beep_at(1), beep_at(2)], default=1)
    assert beeps_in(read_audio(path)) == [pytest.approx(2, abs=0.05)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_damage_costs_only_its_own_stretch_and_is_named(tmp_path, caplog, suffix):
    data = encoded(tmp_path, suffix)
    salvaged(data)
    assert not caplog.text
    first = len(data) // 3
    for junk in (np.random.default_rng(0).bytes(400), bytes(len(data) // 4)):
        caplog.clear()
        samples = salvaged(data[:first] + junk + data[first + len(junk) :])
        assert beeps_in(samples) == [pytest.approx(2.5, abs=0.06)]
        assert "the file is damaged or has gaps: nothing decodes at" in caplog.text


@pytest.mark.parametrize("suffix", ["mp3", "flac", "m4a"])
def test_a_cut_off_file_gives_what_it_holds(tmp_path, caplog, suffix):
    data = encoded(tmp_path, suffix)
    assert len(salvaged(data[: len(data) * 2 // 3])) / 16_000 == pytest.approx(2, abs=0.2)
    assert "truncated" in caplog.text


def test_joined_mp3_files_are_read_whatever_their_rates_and_tags(tmp_path):
    picture = b"ID3\4\0\0\0\2\0\0" + np.random.default_rng(0).bytes(2 << 14)
    data = encoded(tmp_path, "mp3") + b"TAG" + bytes(125) + picture + encoded(tmp_path, "mp3", 22_050, "mono")
    assert beeps_in(salvaged(data)) == pytest.approx([2.5, 5.55], abs=0.1)


def test_samples_that_are_not_finite_become_silence(tmp_path, caplog):
    samples = beep_at(2.5, 16_000)
    samples[16_000] = np.nan
    soundfile.write(tmp_path / "a.wav", samples, 16_000, "FLOAT")
    assert beeps_in(salvaged((tmp_path / "a.wav").read_bytes())) == [2.5] and "not finite" in caplog.text


def test_training_data_is_still_refused_for_damage(tmp_path):
    data = encoded(tmp_path, "mp3")
    other_rate = encode(tmp_path / "b.mp3", "libmp3lame", 22_050, "mono", id3v2_version="0", write_xing="0")
    for bad in (data[:9000] + bytes(range(200)) * 2 + data[9400:], data + other_rate.read_bytes()):
        (tmp_path / "bad.mp3").write_bytes(bad)
        for read in (measure_audio, read_audio):
            with pytest.raises(InputError, match=r"cannot read .*bad\.mp3"):
                read(tmp_path / "bad.mp3")


def test_a_folder_gives_whatever_holds_audio_and_counts_the_rest(tmp_path, caplog):
    talks, elsewhere = tmp_path / "talks", tmp_path / "elsewhere"
    talks.mkdir(), elsewhere.mkdir()
    film(talks / "a.avi", "mp2", [beep_at(1)])
    encode(tmp_path / "b.m4a", "aac", 16_000, "mono").rename(talks / "b.m4b")
    encode(tmp_path / "c.flac", "flac", 16_000, "mono").rename(elsewhere / "no suffix")
    (talks / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(talks)
    film(talks / "silent.mp4", "aac", [])
    for name in ("notes.txt", "list.m3u", ".hidden.wav", "broken.mp3"):
        (talks / name).write_text("no audio")
    found = [path.relative_to(talks).as_posix() for path in audio_files(talks)]
    assert found == ["a.avi", "b.m4b", "broken.mp3", "linked/no suffix"]
    assert "5 left out" in caplog.text and "notes.txt" in caplog.text

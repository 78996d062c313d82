"""Audio as users have it: any format, any length, in folders."""

import json
import os
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from containers import SENTENCE, encode
from tones import speak

import asr
from asr.audio.reading import stated_seconds
from asr.core import progress_bar
from asr.core.devices import has_bfloat16
from asr.inference import jobs, options


def test_times_move_with_leading_silence_and_stay_inside_the_file(trained):
    model, clip = asr.load(trained), speak(SENTENCE)[:-1500]
    quiet = np.random.default_rng(0).normal(0, 0.003, 81_920)
    early, late = model.transcribe([clip, np.r_[quiet, clip]])
    assert early.text == SENTENCE and late.words[-1].end <= late.seconds
    assert [w.start for w in late.words[-4:]] == pytest.approx([w.start + 5.12 for w in early.words], abs=0.17)


def test_tiny_files_give_no_text_and_long_ones_take_bounded_memory(tmp_path, run, monkeypatch):
    monkeypatch.setitem(jobs.GROUP_SECONDS, "cpu", 60)
    model, clip, peaks = asr.load(run), speak("DO RE MI FA " * 10), []
    for length in (0, 1, 800, len(clip)):
        soundfile.write(tmp_path / f"{length}.wav", clip[:length], 16_000)
    for seconds in (250, 1200):
        repeats = seconds * 16_000 // len(clip)
        with soundfile.SoundFile(tmp_path / "long.flac", "w", 16_000, 1) as file:
            for _ in range(repeats):
                file.write(clip)
        tracemalloc.start()
        results = model.transcribe(
            tmp_path / name for name in ("0.wav", "1.wav", "long.flac", "800.wav", f"{len(clip)}.wav")
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [result.text for result in results[:2] + results[3:4]] == [""] * 3
        assert results[4].text == model.transcribe(clip)[0].text
        assert results[2].seconds == repeats * len(clip) / 16_000 and results[2].words[-1].end > results[2].seconds - 1
    assert peaks[1] < peaks[0] + 20e6  # the longer file's samples alone are 77 MB


def test_every_common_format_gives_the_same_sentence(tmp_path, run):
    kinds = [
        ("wav", "pcm_s24le", 44_100, "stereo"),
        ("WAV", "pcm_f32le", 48_000, "5.1"),
        ("flac", "flac", 8000, "mono"),
        ("mp3", "libmp3lame", 44_100, "stereo"),
        ("m4a", "aac", 48_000, "stereo"),
        ("opus", "libopus", 48_000, "mono"),
    ]
    for index, (suffix, *kind) in enumerate(kinds):
        encode(tmp_path / f"{index}.{suffix}", *kind)
    streamed = bytearray((tmp_path / "0.wav").read_bytes())  # as a pipe writes it, with no length in the header
    streamed[streamed.index(b"data") + 4 : streamed.index(b"data") + 8] = b"\xff" * 4
    (tmp_path / "9.wav").write_bytes(streamed)
    results = asr.load(run).transcribe(tmp_path)
    assert [result.text for result in results] == [SENTENCE] * 7
    assert [result.seconds for result in results] == pytest.approx([len(speak(SENTENCE)) / 16_000] * 7, abs=0.05)


def test_a_folder_is_written_file_by_file_and_nothing_is_overwritten(tmp_path, run, asr_command):
    talks, out = tmp_path / "talks", tmp_path / "out"
    (talks / "day 2").mkdir(parents=True)
    for name, text in (("a.wav", "DO RE"), ("day 2/a.flac", "MI")):
        soundfile.write(talks / name, speak(text), 16_000)
    for name in ("notes.txt", "._a.wav", "bad.mp3"):
        (talks / name).write_text("no audio")
    lines = asr_command("transcribe", run, talks, status=1).out.splitlines()
    assert lines == [f"{talks / 'a.wav'}\tDO RE", f"{talks / 'bad.mp3'}\t", f"{talks / 'day 2/a.flac'}\tMI"]
    assert "bad.mp3" in asr_command("transcribe", run, talks, "--format", "srt", "--out", out, status=1).err
    assert "MI" in (out / "day 2/a.srt").read_text() and not (out / "bad.srt").exists()
    (out / "a.srt").write_text("corrected by hand")
    soundfile.write(talks / "bad.mp3", speak("FA"), 16_000)
    assert "left as they are" in asr_command("transcribe", run, talks, "--format", "srt", "--out", out).err
    assert (out / "a.srt").read_text() == "corrected by hand" and "FA" in (out / "bad.srt").read_text()
    assert "both be written" in asr_command("transcribe", run, talks, talks / "day 2", "--out", out, status=1).err
    assert "holds no audio files" in asr_command("transcribe", run, out, status=1).err


def test_a_cache_serves_other_searches_and_resumes_but_never_another_model(tmp_path, run, streaming, data, asr_command):
    def decode(model, *settings):
        asr_command("decode", model, data, "--splits", "test-clean", "--out", tmp_path / "out", "--replace", *settings)
        entry = json.loads((tmp_path / "out/results.json").read_text())["splits"]["test-clean"]
        return entry["cached_clips"], (tmp_path / "out/test-clean.hyp.tsv").read_text()

    cache, expected = f"cache.dir={tmp_path / 'cache'}", decode(run, "decoder=beam")[1]
    assert decode(run, cache)[0] == 0 and decode(run, cache, "decoder=beam") == (9, expected)
    missing, damaged, *_ = (tmp_path / "cache").glob("*/*.safetensors")
    missing.unlink(), damaged.write_bytes(damaged.read_bytes()[:-9])
    assert decode(run, cache, "decoder=beam") == (7, expected)
    assert decode(streaming, cache)[0] == 0
    assert decode(run, cache, "precision=bfloat16")[0] == (0 if has_bfloat16(torch.device("cpu")) else 9)


def test_bfloat16_gives_way_to_float32_on_a_processor_without_it(run, monkeypatch, caplog):
    monkeypatch.setattr(options, "has_bfloat16", lambda device: False)
    clip = speak(SENTENCE)
    recognizer = asr.load(run, ["precision=bfloat16"])
    assert recognizer.transcribe(clip) == asr.load(run).transcribe(clip)
    assert recognizer.options.precision == "float32" and "runs in float32" in caplog.text


def test_the_length_for_the_progress_bar_leaves_a_pipe_unread(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(24_000), 8_000)
    (tmp_path / "bad.wav").write_text("no audio")
    os.mkfifo(tmp_path / "pipe.wav")  # opening it would wait for ever
    assert [stated_seconds(tmp_path / name) for name in ("a.flac", "bad.wav", "pipe.wav", "none.wav")] == [3, 0, 0, 0]


@pytest.mark.filterwarnings("error")
def test_progress_stops_at_a_total_that_was_too_low(monkeypatch, capsys):
    monkeypatch.setattr(progress_bar, "DELAY_SECONDS", 0)
    with progress_bar.audio_bar("heard", 10.0) as bar:
        for _ in range(3):
            bar.update(3.45)
        bar.refresh()
    assert "heard: 100%" in capsys.readouterr().err

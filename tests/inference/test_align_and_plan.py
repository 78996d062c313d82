import json

import matplotlib.image
import numpy as np
import pytest
import soundfile
import torch
from tones import SMALL, speak

import asr
from asr.settings.compose import compose
from asr.training.memory import Probe


@pytest.fixture
def clip(tmp_path):
    soundfile.write(tmp_path / "clip.wav", speak("DO RE MI FA"), 16_000)
    return tmp_path / "clip.wav"


def test_alignment_agrees_with_search_and_keeps_the_spelling(trained, clip, asr_command):
    words = json.loads(asr_command("align", trained, clip, "Do, re - mi fa!", "--format", "json").out)["words"]
    assert [word["word"] for word in words] == ["Do,", "re", "mi", "fa!"]
    searched = asr.load(trained).transcribe(clip)[0].words
    assert [word["start"] for word in words] == pytest.approx([word.start for word in searched], abs=0.17)


def test_alignment_reads_files_splits_and_exports(tmp_path, run, data, clip, asr_command):
    (tmp_path / "words.txt").write_text("\ufeffDO RE\r\n\r\nMI FA\r\n")
    expected = asr_command("align", run, clip, "DO RE MI FA").out
    asr_command("export", run, tmp_path / "export")
    assert asr_command("align", tmp_path / "export", clip, tmp_path / "words.txt").out == expected
    assert len({line.split()[0] for line in asr_command("align", run, data, "dev-clean").out.splitlines()}) == 7
    (comment,) = asr_command("align", run, clip, "").out.splitlines()
    assert comment.startswith(";; ") and comment.endswith('untranscribed: heard "DO RE MI FA"')


def test_alignment_refuses_what_it_cannot_do(tmp_path, run, data, clip, asr_command):
    assert "cannot write '7'" in asr_command("align", run, clip, "DO 7", "--plot", tmp_path / "a.png", status=1).err
    assert "one audio file" in asr_command("align", run, data, "dev-clean", "--format", "srt", status=1).err
    assert "chunk_ms" in asr_command("align", run, clip, "DO", "chunk_ms=500", status=1).err
    soundfile.write(clip, np.zeros(100), 16_000)
    assert "too short" in asr_command("align", run, clip, "DO", status=1).err


def test_the_picture_shows_a_path_and_a_band(tmp_path, trained, clip, asr_command):
    asr_command("align", trained, clip, "DO RE MI FA", "--plot", tmp_path / "a.png", "--band", "3")
    lattice = matplotlib.image.imread(tmp_path / "a.png")[200:, :700, :3]  # without the spectrogram and the legend
    for colour in ("crimson", "darkorange"):
        assert (np.abs(lattice - matplotlib.colors.to_rgb(colour)).max(2) < 0.2).sum() > 200


def allocated_peak(work):
    """By the allocator's own events, which also see the scratch space inside an operation."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return np.cumsum([size for _, size in events]).max()


@pytest.mark.slow
def test_the_plan_is_within_a_fifth_of_measured_use(asr_command):
    settings = [*SMALL, "model.encoder.layers=4", "tokenizer.vocab_size=300"]
    figures = json.loads(asr_command("plan", *settings, "--memory", "0.3GB", "--seconds", "10", "--json").out)
    config = compose("train", ["data.dir=DATA", "run.dir=RUN", *settings])
    for name, band in (("full", None), ("pruned", 5)):
        probe, entry = Probe(config, 300, 10, 50, band, torch.device("cpu")), figures[name]
        clips = entry["largest_batch"]
        assert clips > 12
        assert probe.state + allocated_peak(probe.step(clips)) == pytest.approx(3e8, rel=0.2)
        planned = entry["joint"]["fixed"] + entry["joint"]["per_clip"] * clips
        assert allocated_peak(probe.joint(clips)) == pytest.approx(planned, rel=0.2)
    assert "data.batch_seconds=" in asr_command("plan", *SMALL, "--memory", "1GiB").out

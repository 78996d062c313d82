"""docs/how-to.md, as written, in a shell whose `asr` swaps the large models for small ones."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import soundfile
import torch
from containers import SENTENCE, encode
from folders import ROOT
from jobs import ENVIRONMENT, EVERY_STEP, TIMEOUT, final_weights, metrics, rewind
from tones import SMALL, speak

import asr

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


def section(title):
    (text,) = (part for part in (ROOT / "docs/how-to.md").read_text().split("\n## ") if part.startswith(title))
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch, run, asr_command, capsys):
    """Runs a section's blocks, and returns what they printed. Plain commands run in this process, which is quicker."""
    monkeypatch.chdir(tmp_path)

    def call(title, *small):
        printed, scope = "", {}
        for language, block in section(title):
            block = block.replace(PARAKEET, str(run)).replace("\\\n", "")
            block = re.sub(r"(asr train .*?)( &)?$", rf"\1 {shlex.join(small)}\2", block, flags=re.MULTILINE)
            if named := re.search(r"^# (\S+\.(?:py|yaml))$", block, re.MULTILINE):
                (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / named[1]).write_text(block)
            elif language == "python":
                exec(block, scope)
                printed += capsys.readouterr().out
            elif "&" in block:
                printed += in_shell(re.sub("^asr", f"{sys.executable} -m asr", block, flags=re.MULTILINE))
            else:
                printed += "".join(
                    asr_command(*shlex.split(line)[1:]).out for line in block.splitlines() if line.startswith("asr ")
                )
        return printed, scope

    return call


def in_shell(script):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["bash", "-c", script], env=os.environ | ENVIRONMENT, start_new_session=True, **pipes) as job:
        try:
            printed = job.communicate(timeout=TIMEOUT)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    assert job.returncode == 0, printed
    return printed


def test_subtitles(tmp_path, follow):
    encode(tmp_path / "lecture.mp3", "libmp3lame", 44_100, "stereo")
    (tmp_path / "names.txt").write_text("Remi\n")
    follow("Subtitle")
    assert all(SENTENCE in (tmp_path / f"subtitles/lecture.{kind}").read_text() for kind in ("srt", "vtt"))


@pytest.mark.slow
def test_fine_tuning_and_sherpa_onnx(tmp_path, follow):
    rows = ["Audio;Text;Split"]
    for index, split in enumerate(["train"] * 6 + ["dev", "test"]):
        soundfile.write(tmp_path / f"call {index}.wav", speak(SENTENCE, seed=index), 16_000)
        rows.append(f"call {index}.wav;Do, re, mi, fa.;{split}")
    (tmp_path / "calls.csv").write_text("\n".join(rows), encoding="utf-8-sig", newline="\r\n")
    soundfile.write(tmp_path / "call.wav", speak(SENTENCE, 44_100), 44_100)
    printed, _ = follow("Fine-tune", "trainer.accelerator=cpu", "trainer.max_steps=4")
    assert printed.splitlines()[-1].strip() == SENTENCE
    assert json.loads((tmp_path / "results/calls/results.json").read_text())["splits"]["test"]["wer"] == 0


@pytest.mark.slow
def test_killing_resuming_and_comparing(tmp_path, tone_source, follow):
    (tmp_path / "corpora").symlink_to(tone_source)
    printed, _ = follow(
        "Launch", *SMALL[1:], "checkpoint.every_n_steps=1", "trainer.max_steps=100", "trainer.max_epochs=-1"
    )
    assert printed.index("stopped and saved") < printed.index("resuming from") < printed.index("finished after 100")
    assert "| Verdict" in printed and (tmp_path / "results/beam/dev-clean.html").exists()


@pytest.fixture
def tones_as_an4(tmp_path, tone_source, asr_command):
    """The tone corpus, prepared as data/an4 with the splits train and dev."""
    rows = ["audio,text,split"]
    for listing in tone_source.glob("LibriSpeech/[dt][er]*/*/*/*.trans.txt"):
        for line in listing.read_text().splitlines():
            key, text = line.split(" ", 1)
            rows.append(f"{listing.with_name(key)}.flac,{text},{listing.parents[2].name.partition('-')[0]}")
    (tmp_path / "tones.csv").write_text("\n".join(rows))
    asr_command("prepare", "table", tmp_path / "tones.csv", tmp_path / "data/an4")


@pytest.mark.slow
def test_an_encoder_of_ones_own_trains_resumes_decodes_and_exports(
    tmp_path, tones_as_an4, follow, asr_command, monkeypatch
):
    small = (
        *EVERY_STEP,
        "trainer.max_steps=4",
        "trainer.accelerator=cpu",
        "data.batch_seconds=4",
        "model.encoder.dim=16",
    )
    for package in ("my_speech", "my_speech.gated"):
        monkeypatch.delitem(sys.modules, package, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    follow("Train an encoder", *small)
    run = tmp_path / "runs/gated"
    expected = final_weights(run)
    assert "encoder.stack.weight" in expected and (tmp_path / "results/gated/dev.html").exists()
    rewind(run, 2)
    assert "--trust my_speech.gated" in asr_command("train", run / "train.yaml", status=1).err
    assert "resuming" in asr_command("train", run / "train.yaml", "--trust", "my_speech").err
    torch.testing.assert_close(final_weights(run), expected, rtol=0, atol=0)

    with pytest.raises(asr.InputError, match=r"--trust my_speech\.gated"):
        asr.load(run, trust=["my_spee"])
    trusted = asr.load(run, trust=["my_speech"]).transcribe(speak(SENTENCE))
    assert asr.load(tmp_path / "export/gated").transcribe(speak(SENTENCE))[0].text == trusted[0].text


def test_distilling(tmp_path, tones_as_an4, follow):
    follow("Distil", "trainer.max_steps=1", "trainer.accelerator=cpu", "model.encoder.layers=1", "data.dev=[]")
    assert metrics(tmp_path / "runs/student", "loss_distillation")[1] > 0


@pytest.mark.slow
def test_a_sweep_trains_each_value_in_its_own_folder(tmp_path, tones_as_an4, follow):
    follow("Sweep", "trainer.max_steps=1", "trainer.accelerator=cpu", "model.encoder.layers=1", "data.dev=[]")
    slow, fast = (metrics(tmp_path / f"runs/sweep/optim.lr-{rate}", "lr")[1] for rate in ("0.002", "0.005"))
    assert fast == pytest.approx(2.5 * slow, rel=1e-4)


def test_the_pruned_loss_in_a_plain_model(follow):
    losses = follow("Put the pruned loss")[1]["losses"]
    assert losses[-1] < losses[0] / 5

"""The how-to in docs/data.md, as written, with small models in place of large ones."""

import re
import shlex
import shutil

import pytest
import soundfile
from folders import ROOT, TESTS
from jobs import metrics
from tones import SMALL, speak


@pytest.mark.slow
def test_from_shards_to_a_run(tmp_path, monkeypatch, asr_command):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(TESTS / "data/written_by/datasets", "downloads/talks")
    for seed, name in enumerate(("a", "b"), 10):
        soundfile.write(f"{name}.wav", speak("DO RE", seed=seed), 16_000)
    (tmp_path / "calls.csv").write_text("audio,text,split\na.wav,DO RE,train\nb.wav,DO RE,dev\n")
    block = re.search(r"## From shards to a run.*?```sh\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)[1]
    small = *SMALL[1:], "trainer.max_steps=1"
    for line in block.replace("nvidia/parakeet-tdt-0.6b-v3", str(TESTS / "toys/rnnt")).splitlines():
        asr_command(*shlex.split(line)[1:], *(small if line.startswith("asr train") else ()))
    assert metrics(tmp_path / "runs/both", "dev_wer/talks") and metrics(tmp_path / "runs/both", "dev_wer/calls")
    assert len((tmp_path / "doubtful.jsonl").read_text().splitlines()) == 2

    shutil.copy("a.wav", "copy.wav")
    (tmp_path / "test.csv").write_text("audio,text\ncopy.wav,DO RE\n")
    asr_command("prepare", "table", "test.csv", "data/test")
    printed = asr_command("decode", "runs/both", "data/test", "--splits", "test", "--out", "results")
    assert "also in train of data/calls" in printed.out + printed.err

"""The scripts behind docs/recipes.md, on the toy language."""

import json
import os
import runpy
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from folders import ROOT
from jobs import final_weights
from tones import SMALL, speak

import asr


@pytest.fixture
def script(monkeypatch, capsys):
    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")
        return capsys.readouterr().out

    return call


@pytest.mark.slow
def test_the_stateless_recipe_keeps_the_encoder_and_the_words(tmp_path, data, run):
    small = "model.predictor.dim=24", "data.batch_seconds=8", "trainer.accelerator=cpu", "trainer.precision=32-true"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / "recipes/librispeech/parakeet.sh", data, tmp_path, *small]
    subprocess.run(command, env=os.environ | {"PATH": path, "SOURCE": str(run)}, check=True)
    before, after = final_weights(run), final_weights(tmp_path / "rnnt")
    assert all(torch.equal(after[name], before[name]) for name in before if name.startswith("encoder"))
    assert asr.load(tmp_path / "tdt").network.topology.kind == "tdt"
    assert asr.load(tmp_path / "rnnt").transcribe(speak("DO RE MI"))[0].text == "DO RE MI"


@pytest.mark.slow
def test_a_variant_is_trained_once_and_measured(tmp_path, data, run, script, asr_command):
    kept = f"finetune.from={run}", "optim.lr=0", "trainer.max_steps=1", f"data.dir={data}"
    table = script("variants.py", tmp_path, "test-clean", *SMALL, *kept, "--only", "RNN-T, full")
    row = json.loads((tmp_path / "rnn-t-full/row.json").read_text())
    asr_command("decode", run, data, "--splits", "test-clean", "--out", tmp_path / "results")
    expected = json.loads((tmp_path / "results/results.json").read_text())["splits"]["test-clean"]
    assert row["greedy"]["wer"] == expected["wer"] and row["megabytes"] > 1
    assert 12.5 < row["calls_per_second"] < 12.5 + 8  # one for each frame, and one for each word
    assert script("variants.py", tmp_path, "test-clean", "no=training", "--only", "RNN-T, full") == table


def test_the_plot_says_when_one_run_passed_another(tmp_path, script):
    for name, rows in ("a", "50,60\n,90\n30,120\n20,180"), ("b", "60,60\n35,180"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "metrics.csv").write_text(f"dev_wer,training_seconds\n{rows}\n")
    printed = script("wer_plot.py", tmp_path / "wer.png", f"A={tmp_path / 'a'}", f"B={tmp_path / 'b'}")
    assert printed.count("reached") == 1 and "reached the last WER of B by 2.0 min" in printed


def test_a_digit_is_cut_in_the_pause_beside_it():
    samples = np.ones(16_000, np.float32)
    samples[8800:9200] = 0
    assert 8800 < runpy.run_path(str(ROOT / "scripts/repeats.py"))["quiet_point"](samples, 0.5) < 9200


def test_a_planted_rule_for_the_best_rate_is_found(tmp_path, script):
    for width, seconds, rate in product([50, 100, 200], [10, 40], [0.002, 0.004, 0.008, 0.016, 0.032]):
        loss = 1 + np.log(rate / (0.04 * width**-0.5 * seconds**0.25)) ** 2
        (run := tmp_path / f"{width}-{seconds}-{rate}").mkdir()
        settings = {"model": {"encoder": {"dim": width}}, "data": {"step_seconds": seconds}, "optim": {"lr": rate}}
        (run / "train.yaml").write_text(json.dumps(settings | {"trainer": {"max_epochs": 5}}))
        (run / "metrics.csv").write_text("loss,loss_transducer\n" + f"9,{1 / rate}\n" * 4 + f"9,{loss}\n,\n")
    assert "0.04 x width^-0.50 x step_seconds^0.25\n" in script("rate_rule.py", *tmp_path.iterdir())
    assert script("rate_rule.py", *tmp_path.glob("*-0.0[13]*")).count("Not bracketed") == 6

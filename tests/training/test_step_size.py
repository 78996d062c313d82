"""`data.step_seconds`: the same steps on any number of devices, of any size."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import EVERY_STEP, checkpoints, final_weights, metrics, patched_program, rewind, run_job
from tones import train_arguments

from asr.core.records import Utterance
from asr.data.batches import Batching, EpochPlan
from asr.settings.compose import compose
from asr.training import memory
from asr.training.sizing import Capacity

STORED = Path(__file__).parents[1] / "formats/1"


def plan_of_steps(step_seconds):
    rng = np.random.default_rng(0)
    durations, tokens = rng.uniform(1, 35, 2000), rng.integers(0, 90, 2000)
    utterances = [Utterance(str(index), "", "", duration) for index, duration in enumerate(durations)]
    return EpochPlan(utterances, durations, tokens, Batching(step_seconds, np.inf, [1.0], 0, whole_steps=True), 0)


@pytest.mark.parametrize("preset", ["100_rnnt", "100_tdt", "960_rnnt", "960_tdt", "960_streaming"])
def test_a_large_preset_has_the_same_steps_on_1_4_and_8_devices(preset):
    data = compose("train", [f"experiment=librispeech_{preset}", "data.dir=D", "run.dir=R"]).data
    assert data.batch_seconds == "auto"
    plan = plan_of_steps(data.step_seconds)

    def steps(ranks, accumulate):
        """The weight of each utterance in the mean gradient of each step."""
        shares = [list(plan.orders(0, rank, ranks, accumulate)) for rank in range(ranks)]
        return [
            {
                utterance.id: round(order.weight / (ranks * accumulate), 12)
                for share in shares
                for order in share[first : first + accumulate]
                for utterance in order.utterances
                if order.weight
            }
            for first in range(0, len(shares[0]), accumulate)
        ]

    assert steps(1, 7) == steps(4, 2) == steps(8, 1) == steps(8, 5)
    assert sum(map(len, steps(8, 1))) == 2000


@pytest.mark.parametrize("clips", [1, 2, 3, 20])
def test_no_part_of_a_step_passes_what_the_device_holds(clips):
    slots = int(np.ceil(600 / Capacity(clips, 35, 90).seconds_of_a_split_step))
    for order in plan_of_steps(600).orders(0, 0, 1, slots):
        assert len(order.utterances) * max(utterance.duration for utterance in order.utterances) <= clips * 35


@pytest.mark.slow
def test_one_and_two_processes_train_the_same_model_and_finish_each_other(tmp_path, data, asr_command):
    steps = "debug=overfit", "data.speeds=[1.0]", "data.spec_augment.time_masks=0", "data.dev=[]", "optim=adamw"
    steps += *EVERY_STEP, "data.step_seconds=24", "trainer.max_epochs=2"
    printed = asr_command(*train_arguments(data, tmp_path / "one", *steps)).err
    assert "steps of 24 s: batches of 8 s, 3 accumulated, on 1 x cpu" in printed.splitlines()[0]

    shutil.copytree(tmp_path / "one", tmp_path / "two")
    rewind(tmp_path / "two", 2)
    printed = run_job(train_arguments(data, tmp_path / "two", *steps, "trainer.devices=2", "data.batch_seconds=7"))
    assert "steps of 24 s: batches of 6 s, 2 accumulated, on 2 x cpu" in printed and "has changed" not in printed
    for column in ("loss", "lr", "epoch"):
        assert metrics(tmp_path / "two", column) == pytest.approx(metrics(tmp_path / "one", column), rel=1e-3)
    torch.testing.assert_close(final_weights(tmp_path / "two"), final_weights(tmp_path / "one"), atol=2e-3, rtol=0)


@pytest.mark.slow
def test_the_accumulation_follows_the_memory_and_the_progress_line_gives_the_time_left(
    tmp_path, data, asr_command, monkeypatch
):
    def accumulated(megabytes):
        monkeypatch.setattr(memory, "device_memory", lambda device: megabytes * 1e6)
        sizes = "data.step_seconds=60", "data.batch_seconds=auto", "trainer.max_steps=1", "data.dev=[]"
        run = tmp_path / str(megabytes)
        printed = asr_command(*train_arguments(data, run, *sizes, "trainer.enable_progress_bar=true")).err
        assert re.search(r"so far, \d\d:\d\d left", printed)
        return int(re.search(r"steps of 60 s: batches of [\d.]+ s, (\d+) accumulated", printed)[1])

    assert accumulated(40) > accumulated(4000) == 1


@pytest.mark.slow
def test_ranks_that_measure_different_sizes_agree_on_the_least(tmp_path, data):
    patch = """
from asr.training import sizing
sizing.MIN_STEPS_PER_EPOCH = 1
sizing._fitting_clips = lambda *_: 17 - 4 * int(os.environ.get("LOCAL_RANK", 0))
"""
    settings = "data.batch_seconds=auto", "trainer.devices=2", "trainer.max_steps=2", "data.dev=[]"
    run_job(train_arguments(data, tmp_path / "run", *settings), program=patched_program(tmp_path, patch))
    assert torch.load(checkpoints(tmp_path / "run")[-1])["config"]["data"]["batch_tokens"] % 13 == 0


def test_a_probe_that_runs_out_of_memory_tries_a_smaller_batch(monkeypatch):
    def peak_bytes(clips, device):
        if clips > 9:
            raise torch.OutOfMemoryError
        return 100 + 7 * clips

    monkeypatch.setattr(memory, "peak_bytes", peak_bytes)
    config = compose("train", train_arguments("D", "R")[1:])
    probe = memory.Probe(config, 17, 1.0, 3, 5, torch.device("cpu"))
    assert probe.line(lambda clips: clips) == (100, 7)


def test_a_run_of_the_last_release_goes_on_as_it_began_under_a_changed_preset(tmp_path, data, asr_command):
    stored = torch.load(STORED / "step.ckpt")
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(STORED / "step.ckpt", tmp_path / f"checkpoints/step-{stored['progress']['step']:09}.ckpt")
    model = [
        f"model.encoder.{k}={json.dumps(v)}" for k, v in stored["config"]["model"]["encoder"].items() if k[0] != "_"
    ]
    same = [line for line in (STORED / "overrides.txt").read_text().split() if line.startswith(("model", "tok", "tr"))]
    preset = "experiment=librispeech_100_rnnt", "data.train=[train-clean-5]", "data.dev=[]", "data.speeds=[0.97,1.03]"
    for steps in (1, 2):  # the second launch reads a checkpoint of today's
        limit = f"trainer.max_steps={stored['progress']['step'] + steps}"
        printed = asr_command("train", *preset, *model, *same, f"data.dir={data}", f"run.dir={tmp_path}", limit).err
        assert "it keeps data.step_seconds=null data.batch_seconds=8" in printed and "batches of 8 s" in printed
        config = torch.load(checkpoints(tmp_path)[-1])["config"]
        assert config["optim"]["lr"] == stored["config"]["optim"]["lr"] and config["loss"]["consistency_start"] == 0

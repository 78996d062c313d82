"""What only a real GPU can show."""

import pytest
import torch
from jobs import metrics, run_job
from places import GPU, STEPS, needs_gpus
from tones import LEARNS, train_arguments

from asr.core.devices import TRITON

pytestmark = needs_gpus(1)


@pytest.mark.parametrize(("loss", "precision"), [("pruned_rnnt", "null"), ("pruned_tdt", "16-mixed")])
def test_a_gpu_learns_in_mixed_precision_across_a_stop(tmp_path, data, asr_command, loss, precision):
    settings = *LEARNS, GPU.setting, f"trainer.precision={precision}", "data.num_workers=2", f"loss={loss}"
    arguments = train_arguments(data, tmp_path, *settings, "run.max_bad_steps=20")
    asr_command(*arguments, "trainer.max_time=00:00:00:01")
    assert "resuming" in asr_command(*arguments).err
    wer = metrics(tmp_path, "dev_wer")
    assert wer[max(wer)] < 25 and len(TRITON.passed) >= 3 and not TRITON.failed


def test_a_large_preset_finds_its_batch_size(tmp_path, data, asr_command):
    preset = "experiment=librispeech_960_tdt", "data.train=[train-clean-5]", "data.dev=[]", "trainer.max_steps=2"
    printed = asr_command("train", *preset, f"data.dir={data}", f"run.dir={tmp_path}").err
    assert "steps of 2400 s" in printed and "1 x cuda" in printed and "skipped" not in printed


def test_a_machine_with_no_compiler_gets_the_same_losses(tmp_path, data, asr_command):
    asr_command(*train_arguments(data, tmp_path / "triton", *STEPS, GPU.setting))
    bare = {"CC": "false", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    printed = run_job(train_arguments(data, tmp_path / "plain", *STEPS, GPU.setting), environment=bare)
    assert printed.count("Triton cannot run") == 1
    assert metrics(tmp_path / "plain", "loss") == pytest.approx(metrics(tmp_path / "triton", "loss"), rel=1e-3)


def test_no_step_calls_cudnn(tmp_path, data, asr_command):
    settings = *STEPS, GPU.setting, "trainer.precision=null"
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        asr_command(*train_arguments(data, tmp_path, *settings))
    names = {event.key for event in profile.key_averages()}
    assert {"asr::depthwise", "aten::_flash_attention_forward"} <= names
    assert not [name for name in names if "cudnn_attention" in name or "cudnn_convolution" in name]


@needs_gpus(2)
def test_two_gpus_take_the_steps_of_one(tmp_path, data):
    settings = *STEPS, GPU.setting, "debug=overfit", "data.spec_augment.time_masks=0"
    settings += "data.step_seconds=12", "data.batch_seconds=auto"
    for devices in (1, 2):
        run_job(train_arguments(data, tmp_path / str(devices), *settings, f"trainer.devices={devices}"))
    assert metrics(tmp_path / "2", "loss") == pytest.approx(metrics(tmp_path / "1", "loss"), rel=0.01)

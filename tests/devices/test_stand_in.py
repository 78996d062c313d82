"""Every job on the stand-in device, where a tensor on the wrong device is an error. Results must equal the CPU's."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from jobs import EVERY_STEP, final_weights, metrics, rewind
from stand_in import DEVICE, WrongDeviceError, standing_in
from tones import STREAMS, speak, train_arguments

import asr
from asr.config import config_dir
from asr.data.augment import SpecAugment
from asr.devices import TRITON
from asr.inference.alignment import align
from asr.models import layers

TOYS = Path(__file__).parents[1] / "toys"
SENTENCES = ["DO RE MI", "FA", "MI FA DO RE"]
ON_DEVICE = f"trainer.accelerator={DEVICE.type}"
STEPS = "trainer.max_steps=2", "data.batch_seconds=3", "trainer.log_every_n_steps=1", "trainer.limit_val_batches=0.2"
NO_DROPOUT = "model.encoder.dropout=0"  # the CPU draws its masks in its own way
LOSSES = [f"loss={path.stem}" for path in sorted(config_dir().glob("loss/*.yaml")) if path.stem != "base"]
MODELS = [
    ["model/predictor=lstm", "model.encoder.positions=relative", "model.encoder.conv_norm=batch", "optim=adamw"],
    ["model/predictor=transformer", "model/joint=additive", "model.frontend.style=parakeet", "run.recompute=true"],
    [*STREAMS, "loss.consistency_weight=0.2", "data.spec_augment.warp=2", "data.spec_augment.colour=0.4"],
    ["loss=pruned_tdt", "loss.omega=0.9", "loss.final_blank=true", "loss.delay_penalty=0.01", "loss.delay_start=0"],
]
interpreted = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="test_cuda.py runs the real kernels")


@pytest.fixture
def train_on_both(tmp_path, data, asr_command):
    """Train the same run on the CPU and on the device, and compare them."""

    def call(*settings, triton=False):
        asr_command(*train_arguments(data, tmp_path / "cpu", *STEPS, NO_DROPOUT, *settings))
        with standing_in(triton) as record:
            printed = asr_command(*train_arguments(data, tmp_path / "device", *STEPS, NO_DROPOUT, *settings, ON_DEVICE))
        assert record.operators["mm"] and f"1 x {DEVICE.type}" in printed.err
        for column in ("loss", "grad_norm", "dev_wer"):
            expected = metrics(tmp_path / "cpu", column)
            assert expected and metrics(tmp_path / "device", column) == pytest.approx(expected, rel=5e-3)
        return record, printed.err

    return call


def test_mixed_devices_are_refused_and_waits_are_counted():
    with standing_in() as record:
        x = torch.ones(3, device=DEVICE)
        for mistake in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()], x.numpy):
            with pytest.raises(WrongDeviceError):
                mistake()
        record.clear()
        y = (x * torch.tensor(2.0) + torch.ones(3).to(DEVICE, non_blocking=True)).view(3, 1)
        assert record.operators.total() == 3 and not record.waits
        assert (float(y.sum()), y.tolist(), len(x[x > 0])) == (9.0, [[3.0]] * 3, 3)
        assert record.waits.total() == 3


def test_a_tensor_left_on_the_host_fails_a_run(tmp_path, data, asr_command, monkeypatch):
    monkeypatch.setattr(SpecAugment, "__call__", lambda self, features, lengths: features * torch.ones(80))
    with standing_in(), pytest.raises(WrongDeviceError):
        asr_command(*train_arguments(data, tmp_path, *STEPS, ON_DEVICE))


@pytest.mark.parametrize("settings", [[loss] for loss in LOSSES] + MODELS, ids=lambda settings: settings[0])
def test_training_and_dev_wer(train_on_both, settings):
    train_on_both(*settings)


@interpreted
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy takes log(0)
@pytest.mark.parametrize("loss", ["pruned_rnnt", "pruned_tdt"])
def test_a_whole_step_on_the_triton_kernels(train_on_both, loss):
    short = "trainer.max_steps=1", "data.batch_tokens=2", "data.max_seconds=1", "model.encoder.subsampling=8"
    record, printed = train_on_both(f"loss={loss}", "loss.band=2", *short, triton=True)
    kernels = {name.removesuffix("_kernel") for name, count in record.operators.items() if count > 1}  # 1 is its check
    assert kernels >= {"sweep", "occupancy", "window", "connect", "summary", "gradient"} and "slower" not in printed


@interpreted
@pytest.mark.parametrize("fault", ["no compiler", "no Triton", "a wrong result"])
def test_without_working_triton_the_losses_are_the_same_and_one_line_says_so(train_on_both, monkeypatch, fault):
    from asr import lattice
    from asr.lattice import triton_backend

    def fail(*_):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    if fault == "no Triton":
        monkeypatch.delattr(lattice, "triton_backend")
        monkeypatch.setitem(sys.modules, triton_backend.__name__, None)
    else:
        wrong = lambda weights, *_: (weights.new_zeros(2).double(), weights)  # noqa: E731
        monkeypatch.setattr(triton_backend, "forward_backward", fail if fault == "no compiler" else wrong)
    record, printed = train_on_both(triton=True)
    assert printed.count("Triton cannot run") == 1 and not any("kernel" in name for name in record.operators)
    assert not TRITON.failed  # it was the stand-in's verdict alone


def test_a_deterministic_run_trains_its_ctc_head(train_on_both):
    try:
        train_on_both("trainer.deterministic=true", "loss.consistency_weight=0.2")
    finally:
        torch.use_deterministic_algorithms(False)


def test_nothing_that_plans_for_each_shape_sees_a_new_one(tmp_path, data, asr_command, monkeypatch):
    """cuDNN takes every convolution but a depthwise one with its channels first, and any attention that it may."""
    seen = {"attention": set(), "convolution": set(), "fft": set()}

    def watch(owner, name, note):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (args[0].is_cpu or note(*args), original(*args))[1])

    cudnn = torch.backends.cuda.cudnn_sdp_enabled
    watch(layers.F, "scaled_dot_product_attention", lambda *_: seen["attention"].add(cudnn()))
    watch(layers.F, "conv2d", lambda x, *rest: seen["convolution"].add(rest[-1] > 1 and x.is_contiguous()))
    watch(torch.fft, "rfft", lambda x: seen["fft"].add(x.shape[:-1].numel()))
    with standing_in():
        asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=6", "data.dev=[]", ON_DEVICE))
    assert seen["attention"] == {False} and seen["convolution"] == {True} and cudnn()
    assert seen["fft"] and seen["fft"] <= {256, 512, 1024}


def test_a_run_resumes_on_the_device_and_then_on_the_cpu(tmp_path, data, asr_command):
    settings = *EVERY_STEP, "trainer.max_steps=5", "optim.average=0.8", "data.batch_seconds=3", "data.dev=[]"
    arguments = train_arguments(data, tmp_path, *settings)
    with standing_in():
        asr_command(*arguments, ON_DEVICE)
        expected = final_weights(tmp_path)
        rewind(tmp_path, 3)
        asr_command(*arguments, ON_DEVICE)
    torch.testing.assert_close(final_weights(tmp_path), expected, rtol=0, atol=0)
    rewind(tmp_path, 4)
    assert "resuming" in asr_command(*arguments).err


@pytest.mark.parametrize(
    "settings",
    [
        ["loss=pruned_tdt", "model/predictor=lstm", "model.predictor.dim=8"],
        ["finetune.new_tokenizer=true", "finetune.freeze=[encoder]", "finetune.cache=CACHE"],
    ],
    ids=["new parts", "cached encoder"],
)
def test_fine_tuning(tmp_path, train_on_both, monkeypatch, settings):
    monkeypatch.setattr("asr.training.imitate.STEPS", 2)
    settings = [setting.replace("CACHE", str(tmp_path / "cache")) for setting in settings]
    train_on_both(f"finetune.from={TOYS / 'rnnt'}", *settings)


@pytest.mark.parametrize("decoder", [path.stem for path in config_dir().glob("decoder/*") if path.stem != "base"])
@pytest.mark.parametrize("toy", ["rnnt", "tdt"])
def test_every_search(toy, decoder):
    def transcripts(device):
        recognizer = asr.load(TOYS / toy, [f"decoder={decoder}"], device)
        results = recognizer.transcribe(map(speak, SENTENCES), ["re mi"] if "beam" in decoder else None)
        return [[(word.word, word.start) for word in result.words] for result in results]

    with standing_in() as record:
        found = transcripts(str(DEVICE))
    assert found == transcripts("cpu") and all(found) and record.operators["addmm"]


@pytest.mark.parametrize("decoder", ["greedy", "modified_beam"])
def test_live_streams(decoder):
    with standing_in():
        recognizer = asr.load(TOYS / "streaming", [f"decoder={decoder}"], str(DEVICE))
        streams = [recognizer.stream() for _ in SENTENCES]
        for stream, sentence in zip(streams, SENTENCES, strict=True):
            stream.feed(speak(sentence))
            stream.feed(torch.zeros(8000, device=DEVICE))
        recognizer.advance(streams[::2])
        found = [" ".join(word.word for word in stream.finish().stable) for stream in streams]
    assert found == SENTENCES


@pytest.mark.parametrize("toy", ["rnnt", "tdt"])
def test_alignment_and_its_picture(tmp_path, asr_command, toy):
    expected = align(asr.load(TOYS / toy, device="cpu"), speak("DO RE FA"), "DO RE FA").transcript
    soundfile.write(tmp_path / "a.wav", speak("DO RE FA"), 16_000)
    with standing_in():
        found = align(asr.load(TOYS / toy, device=str(DEVICE)), speak("DO RE FA"), "DO RE FA").transcript
        asr_command(
            "align", TOYS / toy, tmp_path / "a.wav", "DO RE FA", "--plot", tmp_path / "a.png", "--device", DEVICE
        )
    assert [word.start for word in found.words] == [word.start for word in expected.words]
    assert (tmp_path / "a.png").stat().st_size


def test_what_the_device_trained_is_decoded_there_and_exported(tmp_path, data, asr_command):
    kept = f"finetune.from={TOYS / 'rnnt'}", "optim.lr=1e-9"
    with standing_in():
        asr_command(*train_arguments(data, tmp_path / "run", *STEPS, *kept, ON_DEVICE))
        shutil.rmtree(tmp_path / "run/model")  # so that the checkpoint is read
        asr_command("decode", tmp_path / "run", data, "--splits", "test-other", "--out", tmp_path, "--device", DEVICE)
    asr_command("export", tmp_path / "run", tmp_path / "export")  # which traces on the CPU on every machine
    assert asr.load(tmp_path / "export").transcribe(speak("DO RE MI"))[0].text == "DO RE MI"

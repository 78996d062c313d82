"""The stand-in device itself, and the routes of a GPU that only it can show without one."""

import sys

import pytest
import torch
from places import STAND_IN, STEPS, WITH_TRITON, interpreted
from stand_in import DEVICE, WrongDeviceError, standing_in
from tones import train_arguments

from asr.core.devices import TRITON
from asr.data.augment import SpecAugment

# The interpreter is slow.
SHORT = "trainer.max_steps=1", "data.batch_tokens=2", "data.max_seconds=1", "model.encoder.subsampling=8"
SHORT += "model.frontend.bins=8", "trainer.limit_val_batches=0.1"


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
        asr_command(*train_arguments(data, tmp_path, *STEPS, STAND_IN.setting))


@pytest.mark.slow
@interpreted
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy takes log(0)
@pytest.mark.parametrize("loss", ["pruned_rnnt", "pruned_tdt"])
def test_a_whole_step_on_the_triton_kernels(train_on_both, loss):
    record, printed = train_on_both(WITH_TRITON, f"loss={loss}", "loss.band=2", *SHORT)
    kernels = {name.removesuffix("_kernel") for name, count in record.operators.items() if count > 1}  # 1 is its check
    assert kernels >= {"sweep", "occupancy", "window", "connect", "summary", "gradient"}
    assert kernels >= {"stem", "stem_gradient", "depthwise", "weight_gradient"} and "slower" not in printed


@pytest.mark.slow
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
    record, printed = train_on_both(WITH_TRITON, *SHORT)
    assert printed.count("Triton cannot run") == 1 and not record.operators["summary_kernel"]
    assert not TRITON.failed  # it was the stand-in's verdict alone


@pytest.mark.slow
def test_nothing_that_plans_for_each_shape_sees_a_new_one(tmp_path, data, asr_command, monkeypatch):
    """Even without Triton. cuDNN would take any attention, and a depthwise convolution with its channels last."""
    seen = {"attention": set(), "convolution": set(), "fft": set()}

    def watch(owner, name, note):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (args[0].is_cpu or note(*args), original(*args))[1])

    cudnn = torch.backends.cuda.cudnn_sdp_enabled
    watch(torch.nn.functional, "scaled_dot_product_attention", lambda *_: seen["attention"].add(cudnn()))
    watch(torch.nn.functional, "conv2d", lambda x, *rest: seen["convolution"].add(rest[-1] == 1 or x.is_contiguous()))
    watch(torch.fft, "rfft", lambda x: seen["fft"].add(x.shape[:-1].numel()))
    with standing_in():
        asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=6", "data.dev=[]", STAND_IN.setting))
    assert seen["attention"] == {False} and seen["convolution"] == {True} and cudnn()
    assert seen["fft"] and seen["fft"] <= {256, 512, 1024}

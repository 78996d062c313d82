import pytest
import torch
from jobs import metrics
from places import STEPS
from tones import train_arguments


@pytest.fixture(autouse=True)
def usual_algorithms():
    """Lightning's `deterministic` sets this for the whole process."""
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def train_on_both(tmp_path, data, asr_command):
    """Train the same run on the CPU and on a device, and compare them. Returns the device's record and messages."""

    def call(device, *settings):
        settings = *STEPS, "model.encoder.dropout=0", *settings  # the CPU draws its masks in its own way
        asr_command(*train_arguments(data, tmp_path / "cpu", *settings))
        with device.use() as record:
            printed = asr_command(*train_arguments(data, tmp_path / "device", *settings, device.setting)).err
        assert f"1 x {torch.device(device.name).type}" in printed and metrics(tmp_path / "device", "dev_wer")
        for column in ("loss", "grad_norm"):
            expected = metrics(tmp_path / "cpu", column)
            assert expected and metrics(tmp_path / "device", column) == pytest.approx(expected, rel=0.01)
        return record, printed

    return call

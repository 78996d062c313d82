import os
from pathlib import Path

import pytest
import torch
from tones import CORPUS_SIZES, TOYS, train_arguments, write_librispeech

from asr.cli import main

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="session")
def tone_source(workspace):
    return write_librispeech(workspace / "corpus", CORPUS_SIZES)


@pytest.fixture(scope="session")
def data(workspace, tone_source):
    assert main(["prepare", "librispeech", str(tone_source), str(workspace / "data")]) == 0
    return workspace / "data"


@pytest.fixture(scope="session", params=["rnnt", "tdt"])
def trained(request, workspace, data):
    """The run folder of a model that has learnt the tone language."""
    return trained_run(workspace, data, request.param)


@pytest.fixture(scope="session")
def run(workspace, data):
    return trained_run(workspace, data, "rnnt")


@pytest.fixture(scope="session")
def streaming(workspace, data):
    return trained_run(workspace, data, "streaming")


@pytest.fixture
def asr_command(capsys):
    """Run `asr` in this process, check its exit status, and return what it printed."""

    def call(*argv, status=0):
        capsys.readouterr()
        code = main([str(item) for item in argv])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return call


def trained_run(workspace, data, kind):
    if not (workspace / kind).exists():
        kept = f"finetune.from={Path(__file__).parent / 'toys' / kind}", "optim.lr=1e-9", "trainer.max_epochs=1"
        assert main(train_arguments(data, workspace / kind, *TOYS[kind], *kept)) == 0
    return workspace / kind

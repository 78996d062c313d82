"""Which LM the LibriSpeech recipe decodes with. `asr` and `curl` are stand-ins that note their arguments."""

import os
import subprocess
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "recipes/librispeech/run.sh"
STAND_INS = {
    "asr": 'echo "asr $*" >>calls; mkdir -p work/mini_librispeech_rnnt/results',
    "curl": 'echo "curl $*" >>calls; while [ "$1" != --output ]; do shift; done; touch "$2"; [ ! -e offline ]',
}


@pytest.fixture
def recipe(tmp_path):
    for folder in ("bin", "my corpus"):
        (tmp_path / folder).mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def run(*options, status=0):
        """The commands that it ran, and then its messages."""
        (tmp_path / "calls").write_text("")
        environment = os.environ | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        command = [RECIPE, "my corpus", "work", *options]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return (tmp_path / "calls").read_text() + done.stderr

    return run


def test_the_lm_is_downloaded_once_and_a_broken_download_is_not_used(tmp_path, recipe):
    (tmp_path / "offline").touch()
    assert "cannot download" in recipe("--download", "dev-clean", status=1)
    assert "no LM to decode with" in recipe()
    (tmp_path / "offline").unlink()
    first, second = recipe("--download", "dev-clean"), recipe("--download", "dev-clean")
    assert "openslr.org/resources/11/3-gram.arpa.gz" in first and "curl" not in second
    assert all("decoder.lm=my corpus/3-gram.arpa.gz --tune dev-clean" in calls for calls in (first, second))


def test_a_given_lm_is_checked_first_and_needs_no_download(tmp_path, recipe):
    assert recipe("--lm", "own.arpa", status=2) == "run.sh: the LM own.arpa is not a file\n"
    (tmp_path / "own.arpa").touch()
    calls = recipe("--lm", "own.arpa", "--download", "dev-clean")
    assert "decoder.lm=own.arpa" in calls and "curl" not in calls

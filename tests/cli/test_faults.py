"""A full disk or Ctrl-C leaves nothing that passes for a result, and the same command then completes."""

import errno
import os
from itertools import count

import pytest

from asr.data.prepare import CHECKED

COMMANDS = {
    "prepare": "prepare librispeech {source} {out}",
    "decode": "decode {run} {data} --splits test-clean,test-other --out {out}",
    "export": "export {run} {out}",
    "transcribe": "transcribe {run} {source}/LibriSpeech/test-other --format srt --out {out}",
}
FAULTS = {"full disk": (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 1), "Ctrl-C": (KeyboardInterrupt(), 130)}


def contents(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_fault_in_the_first_or_last_write(tmp_path, tone_source, data, run, asr_command, monkeypatch, command, fault):
    def call(out, failing=None, status=0):
        writes = count(1)

        def fsync(_):
            if next(writes) == failing:
                raise FAULTS[fault][0]

        monkeypatch.setattr(os, "fsync", fsync)
        argv = [word.format(source=tone_source, data=data, run=run, out=out) for word in COMMANDS[command].split()]
        return asr_command(*argv, status=status).err, next(writes) - 1

    last = call(tmp_path / "whole")[1]
    for failing in (last,) if command == "export" else (1, last):
        out = tmp_path / str(failing)
        printed, _ = call(out, failing, FAULTS[fault][1])
        assert fault == "Ctrl-C" or "No space left on device" in printed
        left = {path for path in contents(out) if path.parts[0] != CHECKED}  # from which `prepare` resumes
        assert left <= contents(tmp_path / "whole") and not list(tmp_path.rglob("*.partial"))
        if command == "transcribe":
            assert left != contents(tmp_path / "whole")
        else:
            assert not left and (command == "prepare" or not out.exists())
        call(out)
        assert contents(out) == contents(tmp_path / "whole")

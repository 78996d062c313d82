"""A prepared folder moves, survives a kill while it is made, and says so when it is damaged."""

import os
import pickle
import shutil
import signal

import psutil
import pytest
from folders import TESTS
from jobs import launched, patched_program, wait_until
from tones import write_librispeech

from asr import InputError
from asr.audio.reading import read_utterance
from asr.data import parts
from asr.data.audio_root import SETTING
from asr.data.corpus import Corpus


@pytest.fixture
def project(tmp_path, asr_command):
    write_librispeech(tmp_path / "old", {"dev-clean": 5})
    asr_command("prepare", "librispeech", tmp_path / "old", tmp_path / "old/data")
    return tmp_path / "old"


def audio_folder(data):
    """The one in which the corpus is found."""
    utterance = Corpus(data).read("dev-clean")[0]
    assert len(read_utterance(utterance))
    return utterance.audio.partition("/LibriSpeech/")[0]


def test_a_folder_that_is_copied_with_its_audio_reads_the_copy(tmp_path, project):
    shutil.copytree(project, tmp_path / "new")
    assert audio_folder(tmp_path / "new/data") == str(tmp_path / "new")


def test_a_folder_that_moves_alone_keeps_its_audio_though_a_namesake_is_near(tmp_path, project):
    write_librispeech(tmp_path / "new", {"dev-clean": 5})
    for path in (tmp_path / "new").rglob("*.flac"):
        path.write_bytes(path.read_bytes()[:-1])
    assert audio_folder((project / "data").rename(tmp_path / "new/data")) == str(project)


@pytest.mark.parametrize("given", ["far", "far/LibriSpeech", "far/LibriSpeech/dev-clean"])
def test_audio_that_moves_apart_is_found_through_one_setting(tmp_path, project, monkeypatch, asr_command, given):
    (tmp_path / "far").mkdir()
    (project / "LibriSpeech").rename(tmp_path / "far/LibriSpeech")
    assert f"set {SETTING}" in asr_command("inspect", project / "data").err
    monkeypatch.setenv(SETTING, f"{tmp_path / 'another corpus'}{os.pathsep}{tmp_path / given}")
    assert audio_folder(project / "data") == str(tmp_path / "far")


def test_a_folder_of_format_1_finds_moved_audio_and_takes_new_splits(tmp_path, tone_source, monkeypatch, asr_command):
    data = shutil.copytree(TESTS / "formats/1/data", tmp_path / "data")
    monkeypatch.setenv(SETTING, str(tone_source))
    assert audio_folder(data) == str(tone_source)
    before = Corpus(data).read("dev-clean")
    asr_command("prepare", "librispeech", write_librispeech(tmp_path, {"dev-other": 2}), data)
    assert Corpus(data).read("dev-clean") == before and len(Corpus(data).read("dev-other")) == 2


def test_a_worker_gets_the_index_by_its_name_and_not_its_rows(data):
    index = Corpus(data).index("train-clean-5")
    assert len(pickle.dumps(index)) < 1000 and list(pickle.loads(pickle.dumps(index))) == list(index)


@pytest.mark.parametrize("size", [0, 100, -100])
def test_a_damaged_index_is_named(project, size):
    path = project / "data/dev-clean.arrow"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"dev-clean\.arrow is damaged"):
        Corpus(project / "data").read("dev-clean")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--pack"]], ids=["in place", "packed"])
def test_a_killed_job_repeats_only_what_is_unfinished_or_changed(tmp_path, asr_command, monkeypatch, options):
    write_librispeech(tmp_path, {"dev-clean": 8})
    command = "prepare", "librispeech", tmp_path, tmp_path / "data", *options
    patch = """
import time
from asr.data import parts
parts.PART_ROWS = parts.PACKED_ROWS = 2
parts._cores = lambda: 2
save = parts._save
parts._save = lambda part, rows, rejected: time.sleep(999) if 7 in rows else save(part, rows, rejected)
"""
    with launched(command, program=patched_program(tmp_path, patch)) as job:
        wait_until(lambda: len(list(tmp_path.glob("data/.asr-checked/*/[!.]*.arrow"))) == 3, job)
        workers = psutil.Process(job.pid).children()
        job.send_signal(signal.SIGKILL)
        job.communicate(timeout=60)  # it returns once the workers have ended too
    assert workers and not (tmp_path / "data/corpus.json").exists()

    saved = []
    save = parts._save
    monkeypatch.setattr(parts, "_save", lambda part, rows, rejected: saved.append(rows) or save(part, rows, rejected))
    monkeypatch.setattr(parts, "_cores", lambda: 1)
    for name in ("PART_ROWS", "PACKED_ROWS"):
        monkeypatch.setattr(parts, name, 2)
    os.utime(next(tmp_path.rglob("*-0002.flac")), (0, 0))
    assert "continuing" in asr_command(*command).err
    assert len(saved) == 2 and {2, 7} <= {line for rows in saved for line in rows}
    assert not (tmp_path / "data/.asr-checked").exists()
    assert sum(len(read_utterance(each)) > 0 for each in Corpus(tmp_path / "data").read("dev-clean")) == 8

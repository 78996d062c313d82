"""A command replaces only what it wrote from the same source, and a folder changes wholly or not at all."""

import multiprocessing
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from asr import InputError
from asr.ownership import RECORD, Input, Origin, Outputs, Status

STORED = Path(__file__).parent / "formats/1"


def snapshot(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(folder, files, source="a", **options):
    """A file whose text is None is removed."""
    outputs = Outputs(folder, options.pop("command", "test"), **options)
    outputs.claim(files, Origin([Input(folder.parent / source)]))
    with outputs.replacing() as scratch:
        for name, text in files.items():
            if text is not None:
                (scratch / name).write_text(text)


def test_only_an_unchanged_file_from_the_same_command_and_source_is_replaced(tmp_path):
    out = tmp_path / "out"
    write(out, {"x": "1"})
    write(out, {"x": "2"})
    with pytest.raises(InputError, match=r"x comes from another source \(.*/a\).*--replace"):
        write(out, {"x": "3"}, source="b")
    write(out, {"x": "3"}, source="b", replace=True)
    with pytest.raises(InputError, match="x was not written by `asr other`"):
        write(out, {"x": "4"}, source="b", command="other", replace=True)
    assert (out / "x").read_text() == "3"

    (out / "x").write_text("corrected")
    (out / "mine").write_text("mine")
    (out / "link").symlink_to("nowhere")
    before = snapshot(out)
    for name, cause in {"x": "has been changed", "mine": "was not written", "link": "was not written"}.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            write(out, {"new": "1", name: None}, source="b", replace=True)
    assert snapshot(out) == before


def test_a_source_is_known_after_it_or_the_folder_has_moved(tmp_path):
    outputs = Outputs(tmp_path / "project/out", "test")
    outputs.claim(["x"], Origin([Input(tmp_path / "project/a", "contents")]))
    with outputs.replacing() as scratch:
        (scratch / "x").touch()
    shutil.copytree(tmp_path / "project", tmp_path / "copy")
    copy = Outputs(tmp_path / "copy/out", "test")
    for source, digest, status in [
        ("copy/a", "edited", Status.STALE),
        ("project/a", "edited", Status.STALE),
        ("renamed", "contents", Status.DONE),
        ("renamed", "edited", Status.OTHER_SOURCE),
    ]:
        assert copy.status("x", Origin([Input(tmp_path / source, digest)])) is status
    assert str(tmp_path) not in (tmp_path / "copy/out" / RECORD).read_text()


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs = Outputs(tmp_path, "test")
    outputs.claim(["x"], Origin())
    with pytest.raises(InputError, match="x was not written"), outputs.replacing() as scratch:
        (scratch / "x").write_text("ours")
        (tmp_path / "x").write_text("mine")
    assert snapshot(tmp_path) == {Path("x"): b"mine"}


@pytest.mark.parametrize("killed", [False, True], ids=["Ctrl-C", "kill"])
def test_a_folder_is_as_it_was_after_a_stop_at_any_move(tmp_path, killed):
    out = tmp_path / "out"
    write(out, {"index": "old", "kept": "old", "gone": "old"})
    before, new = snapshot(out), {"index": "new", "kept": "new", "added": "new", "gone": None}

    def stop_at(move):
        moves, replace = count(), Path.replace

        def failing(source, target):
            if next(moves) == move:
                os._exit(1) if killed else exit(1)
            return replace(source, target)

        Path.replace = failing
        write(out, new)

    for move in range(6):
        process = multiprocessing.get_context("fork").Process(target=stop_at, args=[move])
        process.start()
        process.join()
        assert process.exitcode == 1
        if killed:
            assert move == 0 or not (out / "index").exists()
            Outputs(out, "test")
        assert snapshot(out) == before
    write(out, new)
    assert {path.name: path.read_text() for path in out.glob("[!.]*")} == {k: v for k, v in new.items() if v}


def test_export_keeps_another_programs_graphs_and_replaces_the_last_releases(tmp_path, run, asr_command):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/encoder.onnx").write_text("theirs")
    printed = asr_command("export", run, tmp_path / "theirs", "--replace", status=1).err
    assert "encoder.onnx was not written" in printed and len(printed.splitlines()) == 1
    assert snapshot(tmp_path / "theirs") == {Path("encoder.onnx"): b"theirs"}

    old = shutil.copytree(STORED / "export", tmp_path / "old")
    asr_command("export", run, old)
    assert (old / "encoder.onnx").read_bytes() != (STORED / "export/encoder.onnx").read_bytes()
    assert "another source" in asr_command("export", STORED / "model", old, status=1).err


def test_average_replaces_its_own_mean_and_no_other_model(tmp_path, run, asr_command):
    for model in (run, run / "model"):
        asr_command("average", model, tmp_path / "mean")
    assert "another source" in asr_command("average", STORED / "model", tmp_path / "mean", status=1).err
    model = shutil.copytree(STORED / "model", tmp_path / "model")
    assert "was not written" in asr_command("average", run, model, "--replace", status=1).err
    assert snapshot(model) == snapshot(STORED / "model")

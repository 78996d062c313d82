"""A command replaces only what it wrote from the same source, and a folder changes wholly or not at all."""

import csv
import multiprocessing
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
import soundfile
from folders import TESTS, snapshot
from tones import speak

from asr import InputError
from asr.core.ownership import RECORD, Input, Origin, Outputs, Status
from asr.data.sources import DEMO_CORPUS

STORED = TESTS / "formats/1"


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


def test_decode_replaces_only_its_own_results_for_the_same_run_and_data(tmp_path, run, data, asr_command):
    def decode(model, out, *options, status=0):
        return asr_command("decode", model, data, "--splits", "test-other", "--out", out, *options, status=status).err

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/test-other.ref.tsv").write_text("mine")
    assert "test-other.ref.tsv was not written" in decode(run, tmp_path / "mine", "--replace", status=1)
    assert list(snapshot(tmp_path / "mine").values()) == [b"mine"]

    out = tmp_path / "out"
    for model in (run, run / "checkpoints/best.ckpt", run / "model"):
        decode(model, out)
    assert "another source" in decode(STORED / "model", out, status=1)
    (out / RECORD).unlink()  # as the last release left it
    decode(run, out)
    (out / "test-other.ref.tsv").write_text("corrected")
    assert "has been changed" in decode(run, out, "--replace", status=1)


@pytest.fixture
def subtitle(tmp_path, monkeypatch, run, asr_command):
    """Records `words` in `audio`, transcribes it, and returns the subtitles and what was said."""
    monkeypatch.chdir(tmp_path)

    def call(audio, words, *options, status=0):
        Path(audio).parent.mkdir(exist_ok=True)
        soundfile.write(audio, speak(words), 16_000)
        printed = asr_command("transcribe", run, audio, "--format", "srt", "--out", "subs", *options, status=status)
        return Path("subs/talk.srt").read_text(), printed.err

    return call


def test_a_subtitle_counts_as_done_only_for_the_same_audio_and_settings(subtitle):
    subtitle("a/talk.wav", "DO RE")
    assert "already written" in subtitle("moved/talk.wav", "DO RE")[1]
    assert "already written" not in subtitle("a/talk.wav", "DO RE", "decoder=beam")[1]
    assert "MI FA" in subtitle("a/talk.wav", "MI FA")[0]
    text, printed = subtitle("b/talk.wav", "RE DO", status=1)
    assert "MI FA" in text and "talk.srt comes from another source" in printed and "a/talk.wav" in printed
    assert "RE DO" in subtitle("b/talk.wav", "RE DO", "--replace")[0]


@pytest.mark.parametrize("old", [False, True], ids=["recorded", "last release"])
def test_a_corrected_subtitle_is_never_lost(subtitle, old):
    corrected = subtitle("a/talk.wav", "DO RE MI FA")[0].replace("DO RE", "Do, re") + "(sung)"
    Path("subs/talk.srt").write_text(corrected)
    if old:
        Path("subs", RECORD).unlink()
    for words, status in (("FA MI", 1), ("DO RE MI FA", 0), ("DO RE MI FA", 0), ("FA MI", 1)):
        text, printed = subtitle("a/talk.wav", words, "--replace", status=status)
        assert text == corrected and "talk.srt" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["lm {0}.txt out.arpa", "score {0}.txt {0}.txt --report out.html", "align {1} {0}.wav DO --plot out.svg"],
    ids=lambda command: command.split()[0],
)
def test_a_single_file_is_replaced_by_the_same_rule(tmp_path, monkeypatch, run, asr_command, command):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Path(f"{name}.txt").write_text("u1 do re\n")
        soundfile.write(f"{name}.wav", speak("DO"), 16_000)
    first, second = (command.format(name, run).split() for name in "ab")
    out = Path(first[-1])
    out.write_text("mine")
    assert f"{out} was not written" in asr_command(*first, "--replace", status=1).err and out.read_text() == "mine"
    out.unlink()
    for _ in range(2):
        asr_command(*first)
    assert "another source" in asr_command(*second, status=1).err


def test_the_last_releases_lm_and_report_are_known_by_their_contents(tmp_path, monkeypatch, asr_command):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("u1 sol\n")
    Path("out.arpa").write_text("\\data\\\nngram 1=2\n\n\\1-grams:\n-0.100000\tre\n-99.000000\t<s>\n\n\\end\\\n")
    asr_command("lm", "a.txt", "out.arpa")
    assert "sol" in Path("out.arpa").read_text()
    for _ in range(2):
        Path(RECORD).unlink()
        asr_command("score", "a.txt", "a.txt", "--report", "out.html")


@pytest.mark.parametrize("name", ["results/test.html", "export/notes.txt", "audio/train-000-*.flac"])
def test_the_demo_refuses_before_it_trains(tmp_path, asr_command, name):
    first = next(csv.DictReader((DEMO_CORPUS / "sentences.tsv").read_text().splitlines(), delimiter="\t"))
    path = tmp_path / name.replace("train-000-*", f"{first['split']}-000-{first['voice']}")
    path.parent.mkdir()
    path.write_text("mine")
    assert f"{path} was not written" in asr_command("demo", tmp_path, status=1).err
    assert [content for content in snapshot(tmp_path).values() if content] == [b"mine"]

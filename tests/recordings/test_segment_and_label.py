import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile
from folders import ROOT
from talks import talk
from tones import speak

import asr
from asr.audio.samples import runs
from asr.core.records import Word
from asr.data.corpus import Corpus
from asr.inference.alignment import Passage
from asr.recordings import job
from asr.recordings.selecting import _marked_words, sure_speech

MODEL = ROOT / "tests/toys/rnnt"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(path, count=4, seed=0, text=".txt"):
    """A recording, and beside it its transcript."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    spoken = talk(count, seed)
    soundfile.write(path, spoken.samples, 16_000)
    if text == ".txt":
        path.with_suffix(text).write_text("\n".join(spoken.sentences))
    elif text:
        cues = (f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{own}\n\n" for n, own in enumerate(spoken.sentences, 1))
        path.with_suffix(text).write_text("".join(cues))
    return spoken


def texts(folder="data", split="train"):
    return [utterance.text for utterance in Corpus(Path(folder)).read(split)]


def test_segment_keeps_what_matches_and_each_utterance_holds_its_words(asr_command):
    spoken = record("talk.wav", 20)
    lines = [*spoken.sentences[:5], "Nobody said this line.", *spoken.sentences[5:12], *spoken.sentences[13:]]
    Path("talk.txt").write_text("\n".join(lines))
    assert "kept 95 of 99 words" in asr_command("segment", MODEL, "talk.wav", "talk.txt", "data").out
    utterances = Corpus(Path("data")).read("train")
    assert texts() == spoken.sentences[:12] + spoken.sentences[13:]
    assert texts() == [spoken.said_between(own.start, own.start + own.duration) for own in utterances]
    assert texts() == [result.text for result in asr.load(MODEL).transcribe(utterances)]
    report = Path("data/train.left-out.txt").read_text()
    assert 'unspoken: text "Nobody said this line."' in report and f'heard "{spoken.sentences[12]}"' in report
    assert Corpus(Path("data")).splits["train"].labelled_by is None


def test_segment_pairs_folders_and_a_bad_file_costs_only_itself(asr_command):
    first = record("in/a/talk.wav", seed=1, text=".SRT")
    Path("in/a/talk.SRT").rename("in/a/Talk.en.SRT")
    second = record("in/b/talk.flac", seed=2)
    record("in/no text.wav", text=None)
    record("in/latin.wav")
    Path("in/latin.txt").write_bytes("DO R\xc9".encode("latin-1"))
    Path("in/broken.wav").write_bytes(b"RIFF")
    Path("in/broken.txt").write_text("DO")
    soundfile.write("in/click.wav", np.zeros(100), 16_000)
    Path("in/click.txt").write_text("DO")
    printed = asr_command("segment", MODEL, "in", "in", "data", status=1).err
    assert "click.wav: 0.00625 s of audio are too short" in printed
    assert "want of a transcript" in printed and "latin.txt is not UTF-8" in printed and "broken.wav" in printed
    assert texts() == first.sentences + second.sentences
    Path("in/b/talk.vtt").write_text("WEBVTT\n")
    assert "several transcripts" in asr_command("segment", MODEL, "in", "in", "data", status=1).err


def test_a_wrong_transcript_gives_no_data(asr_command):
    record("a.wav")
    Path("a.txt").write_text("This is the transcript of some other talk.")
    assert "no speech could be kept" in asr_command("segment", MODEL, "a.wav", "a.txt", "data", status=1).err
    assert not Path("data/corpus.json").exists()


def test_a_number_that_the_model_cannot_spell_is_stored_as_the_model_spells_it():
    heard = (Word("DO", 0, 1, 1), Word("RE", 1, 2, 1))
    passage = Passage("match", "25", (Word("25", 0, 2, 1),), heard, 0, 2)
    assert tuple(marked.word for marked in _marked_words(passage, asr.load(MODEL).tokenizer)) == heard


@pytest.mark.parametrize(
    "arguments", [["segment", MODEL, "in", "in"], ["label", MODEL, "--confidence", 0, "in"]], ids=lambda own: own[0]
)
def test_the_same_command_resumes_and_does_again_what_has_changed(asr_command, monkeypatch, arguments):
    for seed in range(3):
        record(f"in/{seed}.wav", seed=seed)
    write_json = job.write_json

    def stop_after_one(path, value):
        write_json(path, value)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(job, "write_json", stop_after_one)
        asr_command(*arguments, "data", status=130)
    assert "1 of 3 recordings are done" in asr_command(*arguments, "data").err
    with monkeypatch.context() as patch:
        patch.setattr(job, "open_recognizer", None)
        asr_command(*arguments, "data")
    changed = record("in/1.wav", seed=9)
    assert "2 of 3 recordings are done" in asr_command(*arguments, "data").err
    asr_command(*arguments, "afresh")
    assert texts() == texts("afresh") and changed.sentences[-1] in texts()
    assert "done already" not in asr_command(*arguments, "data", "decoder=modified_beam").err


def test_a_split_from_elsewhere_is_refused_before_the_work(asr_command, monkeypatch):
    record("a.wav")
    other = record("b.wav", seed=1)
    asr_command("segment", MODEL, "a.wav", "a.txt", "data")
    Path("list.csv").write_text("audio,text\na.wav,DO\n")
    asr_command("prepare", "table", "list.csv", "data", "--split", "own")
    with monkeypatch.context() as patch:
        patch.setattr(job, "open_recognizer", None)
        for arguments in (
            ["segment", MODEL, "b.wav", "b.txt", "data"],
            ["label", MODEL, "a.wav", "data"],
            ["label", MODEL, "a.wav", "data", "--split", "own"],
        ):
            assert "another --split" in asr_command(*arguments, status=1).err
    asr_command("label", MODEL, "b.wav", "data", "--replace", "--confidence", 0)
    assert texts() == other.sentences and texts(split="own") == ["DO"]


def test_label_keeps_sure_speech_and_is_marked_wherever_it_appears(asr_command):
    spoken = record("a.wav", 10, text=None)
    assert f"model-labelled by {MODEL}" in asr_command("label", MODEL, "a.wav", "data", "--confidence", 0).out
    assert texts() == spoken.sentences
    table = asr_command("decode", MODEL, "data", "--splits", "train", "--out", "results").out
    assert "train (model-labelled)" in table and "model-labelled" in Path("results/train.html").read_text()
    assert json.loads(Path("results/results.json").read_text())["splits"]["train"]["labelled_by"] == str(MODEL)
    assert "model-labelled" in asr_command("compare", "results", "results").out

    words = asr.load(MODEL).transcribe("a.wav")[0].words
    least, second = sorted(word.confidence for word in words)[:2]
    asr_command("label", MODEL, "a.wav", "data", "--confidence", (least + second) / 2)
    (doubt,) = (word for word in words if word.confidence == least)
    kept = Corpus(Path("data")).read("train")
    assert len(kept) >= 9 and not any(own.start < doubt.end and doubt.end < own.start + own.duration for own in kept)
    assert Path("data/train.left-out.txt").read_text().count("unsure") == 1


def test_words_beside_an_unsure_one_are_kept_if_they_are_heard_again_alone():
    soundfile.write("a.wav", speak("MI DO FA MI RE DO FA RE MI RE MI"), 16_000)
    recognizer = asr.load(MODEL)
    (hearing,) = recognizer.hear([Path("a.wav")])
    (window,) = hearing.windows
    tones = [(window.start + first / 100, window.start + last / 100) for first, last in runs(window.power > 1e-4)]

    def kept(text):
        """As if the model had written `text`, and were unsure of its "?"."""
        words = [Word(word, *tone, float(word != "?"), tone[1]) for word, tone in zip(text.split(), tones, strict=True)]
        planted = hearing._replace(windows=[window._replace(words=words)])
        return [clip.text for clip in sure_speech(recognizer, Path("a.wav"), planted, 0.5).clips]

    assert kept("MI DO FA MI RE ? FA RE MI RE MI") == ["MI DO FA MI RE", "FA RE MI RE MI"]
    assert kept("MI DO RE MI RE ? FA RE MI RE MI") == ["FA RE MI RE MI"]


def test_label_keeps_the_channels_of_a_call_apart(asr_command):
    sides = [np.pad(speak("DO RE MI FA DO"), (0, 48_000)), np.pad(speak("FA MI RE DO FA", seed=0), (48_000, 0))]
    soundfile.write("call.wav", np.stack(sides, 1), 16_000)
    asr_command("label", MODEL, "call.wav", "data", "--confidence", 0)
    utterances = Corpus(Path("data")).read("train")
    assert [(own.channel, own.text) for own in utterances] == [(0, "DO RE MI FA DO"), (1, "FA MI RE DO FA")]


def test_bad_arguments_are_named(asr_command):
    record("a.wav")
    for arguments, message in (
        (["label", MODEL, "a.wav", "a.txt"], "then the folder"),
        (["label", MODEL, "a.wav", "data", "--confidence", 70], "from 0 to 1"),
        (["label", MODEL, "b.wav", "data"], "b.wav does not exist"),
        (["label", MODEL, "a.wav", "data", "--split", "../x"], "cannot name a split"),
        (["segment", MODEL, ".", "a.txt", "data"], "a.txt is not a folder"),
    ):
        assert message in asr_command(*arguments, status=1).err
    assert not Path("data").exists()


@pytest.mark.slow
def test_two_processes_share_the_recordings(asr_command):
    talks = [record(f"in/{seed}.wav", 2 + seed, seed) for seed in range(3)]
    asr_command("segment", MODEL, "in", "in", "data", "--devices", 2, "--device", "cpu")
    assert texts() == [text for spoken in talks for text in spoken.sentences]


@pytest.mark.slow
def test_the_how_to_goes_from_recordings_to_an_adapted_model(asr_command):
    record("recordings/transcribed/a.wav", 6, seed=1, text=".srt")
    record("recordings/held-out/b.wav", 3, seed=2)
    record("recordings/untranscribed/c.wav", 6, seed=3, text=None)
    how_to = (ROOT / "docs/recordings.md").read_text().split("\n## ")[1]
    script = "".join(re.findall(r"```sh\n(.*?)```", how_to, re.DOTALL)).replace("\\\n", "")
    for line in script.replace("nvidia/parakeet-tdt-0.6b-v3", str(MODEL)).splitlines():
        small = ["trainer.accelerator=cpu", "trainer.max_steps=4"] if line.startswith("asr train") else []
        printed = asr_command(*shlex.split(line)[1:], *small)
        assert not small or "model-labelled" in printed.err
    assert "| Verdict" in printed.out
    assert json.loads(Path("results/after/results.json").read_text())["splits"]["dev"]["wer"] == 0

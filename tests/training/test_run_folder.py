"""A run replaces only its own files, and counts as done only for the same input."""

import shutil
from pathlib import Path

import pytest
import soundfile
import torch
from tones import speak, train_arguments

from asr.store import checkpoint, open_model
from asr.training import corpora

TOYS = Path(__file__).parents[1] / "toys"
SHORT = "trainer.max_steps=1", "data.dev=[]"


@pytest.mark.parametrize("name", ["train.yaml", "train.log", "metrics.csv", "checkpoints/best.ckpt"])
def test_someone_elses_file_is_refused(tmp_path, data, asr_command, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine\n")
    assert f"{tmp_path / name} was not written" in asr_command(*train_arguments(data, tmp_path, *SHORT), status=1).err
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine\n"]


def test_edited_settings_are_used_or_refused_and_never_lost(tmp_path, data, asr_command):
    asr_command(*train_arguments(data, tmp_path, *SHORT))
    edited = (tmp_path / "train.yaml").read_text().replace("max_steps: 1", "max_steps: 2  # one more")
    (tmp_path / "train.yaml").write_text(edited)
    assert "has been changed" in asr_command(*train_arguments(data, tmp_path, *SHORT), status=1).err
    assert "finished after 2 steps" in asr_command("train", tmp_path / "train.yaml").err
    assert (tmp_path / "train.yaml").read_text() == edited


@pytest.mark.slow
def test_a_finished_run_is_not_the_result_of_another_source_or_recipe(tmp_path, data, asr_command):
    def train(source, *settings, status=0):
        arguments = train_arguments(data, tmp_path / "run", *SHORT, f"finetune.from={source}", *settings)
        return asr_command(*arguments, status=status).err

    source = shutil.copytree(TOYS / "rnnt", tmp_path / "source")
    assert "has tokenizer.vocab_size=17" in train(source, "tokenizer.vocab_size=99", status=1)
    train(source)
    assert "already finished" in train(TOYS / "rnnt")  # the same model in another place
    assert f"finetune.from: {source} -> {tmp_path / 'run'}" in train(tmp_path / "run", status=1)
    assert "optim.lr: 0.003 -> 0.1" in train(source, "optim.lr=0.1", status=1)
    shutil.copy(tmp_path / "run/model/model.safetensors", source)
    assert "is now another model" in train(source, status=1)
    shutil.rmtree(source)
    assert "already finished" in train(source)


def test_resuming_is_refused_once_the_segments_have_moved(tmp_path, asr_command):
    soundfile.write(tmp_path / "a.wav", speak("DO RE MI FA " * 3), 16_000)

    def train(start, status):
        (tmp_path / "a.csv").write_text(f"id,audio,text,start,duration\na,a.wav,DO RE MI FA,{start},1.0\n")
        asr_command("prepare", "table", tmp_path / "a.csv", tmp_path / "data")
        arguments = train_arguments(tmp_path / "data", tmp_path / "run", *SHORT, "data.train=[train]")
        return asr_command(*arguments, f"trainer.max_steps={1 + status}", status=status).err

    train(0.1, 0)
    assert "corpus.audio_segments" in train(1.1, 1)


@pytest.mark.parametrize("stored_segments", [True, False], ids=["today's checkpoint", "that of release 0.1"])
def test_a_large_corpus_that_was_prepared_again_resumes_only_if_it_is_the_same(
    tmp_path, asr_command, monkeypatch, stored_segments
):
    soundfile.write(tmp_path / "a.wav", speak("DO RE MI FA"), 16_000)

    def train(text, steps, status=0):
        (tmp_path / "a.csv").write_text(f"id,audio,text\na,a.wav,{text}\n")
        asr_command("prepare", "table", tmp_path / "a.csv", tmp_path / "data")
        arguments = train_arguments(tmp_path / "data", tmp_path / "run", *SHORT, "data.train=[train]")
        return asr_command(*arguments, f"trainer.max_steps={steps}", status=status).err

    train("DO RE MI FA", 1)  # it is known by its rows, as a corpus of format 1 is at any size
    if not stored_segments:
        (path,) = (tmp_path / "run/checkpoints").glob("step-*.ckpt")
        stored = torch.load(path, weights_only=True)
        del stored["corpus"]["audio_segments"]
        torch.save(stored, path)
    monkeypatch.setattr(corpora, "READ_WHOLE_UP_TO", 0)
    assert "corpus.sha256" in train("FA MI RE DO", 2, status=1)
    assert "reading all" in train("DO RE MI FA", 2)
    assert "reading all" not in train("DO RE MI FA", 2)


def test_dev_audio_that_is_also_training_audio_is_marked(tmp_path, data, asr_command):
    settings = "trainer.max_steps=1", "data.dev=[train-clean-5]", "trainer.limit_val_batches=0.01"
    printed = asr_command(*train_arguments(data, tmp_path, *settings, "trainer.enable_progress_bar=true")).err
    assert "(heard in training)" in printed and printed.endswith("so its WER is too low.\n")


def test_a_checkpoint_that_its_run_replaces_meanwhile_gives_way_to_the_newer(tmp_path, run, monkeypatch):
    (tmp_path / "checkpoints").mkdir()
    old = Path(shutil.copy(run / "checkpoints/best.ckpt", tmp_path / "checkpoints/step-000000001.ckpt"))
    new, load = old.with_name("step-000000002.ckpt"), checkpoint.load_checkpoint
    monkeypatch.setattr(checkpoint, "load_checkpoint", lambda path: (path == old and old.rename(new), load(path))[1])
    assert open_model(tmp_path).source == new

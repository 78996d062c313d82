"""Bad data, bad disks and changed commands."""

import gc
import os
import resource
import shutil
import signal

import filelock
import numpy as np
import pytest
import soundfile
import torch
from jobs import EVERY_STEP, checkpoints, final_weights, metrics, rewind
from plans import make_plan
from tones import train_arguments, write_librispeech

from asr.data.corpus import Corpus
from asr.text.tokenizer import Tokenizer
from asr.training import loader, memory, run_folder, sizing
from asr.training.module import TransducerModule


@pytest.fixture
def stopped(tmp_path, data, asr_command):
    """The arguments of a run that stopped at step 4 of 6, and the weights that it should end on."""
    arguments = train_arguments(data, tmp_path / "run", *EVERY_STEP, "trainer.max_steps=6")
    asr_command(*arguments)
    expected = final_weights(tmp_path / "run")
    rewind(tmp_path / "run", 4)
    return arguments, expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:90_000] + bytes(999) + b[90_999:]]
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(tmp_path, stopped, asr_command, damage):
    newest = checkpoints(tmp_path / "run")[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    printed = asr_command(*stopped[0]).err
    assert f"{newest} is damaged" in printed and "step-000000003.ckpt" in printed
    torch.testing.assert_close(final_weights(tmp_path / "run"), stopped[1], rtol=0, atol=0)


@pytest.mark.slow
def test_a_failed_write_is_an_error_and_loses_nothing(tmp_path, stopped, asr_command):
    before, limits = checkpoints(tmp_path / "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (before[0].stat().st_size // 2, limits[1]))
    try:
        printed = asr_command(*stopped[0], "checkpoint.keep_last=1", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "step-000000005.ckpt: File too large" in printed and checkpoints(tmp_path / "run") == before
    asr_command(*stopped[0])
    torch.testing.assert_close(final_weights(tmp_path / "run"), stopped[1], rtol=0, atol=0)


@pytest.mark.slow
def test_a_changed_model_tokenizer_or_corpus_is_refused(tmp_path, stopped, asr_command):
    size = Tokenizer(torch.load(checkpoints(tmp_path / "run")[0])["tokenizer"]).size
    (tmp_path / "other.model").write_bytes(Tokenizer.train(["AB CD EF GH"], "bpe", size).proto)
    for change, shown in {
        "model.encoder.layers=2": "model.encoder.layers: 1 -> 2",
        "loss=pruned_tdt": "model.topology.kind: rnnt -> tdt",
        "tokenizer.vocab_size=18": "tokenizer.vocab_size: 17 -> 18",
        f"tokenizer.path={tmp_path / 'other.model'}": "is not the run's tokenizer",
        "data.train=[train-clean-5,test-other]": "corpus.utterances: 96 -> 101",
    }.items():
        assert shown in asr_command(*stopped[0], change, status=1).err
    assert "batch size has changed" in asr_command(*stopped[0], "data.batch_seconds=4").err


def test_two_jobs_cannot_share_a_run_folder(tmp_path, data, asr_command, monkeypatch):
    monkeypatch.setattr(run_folder, "LOCK_WAIT_SECONDS", 0)
    with filelock.FileLock(tmp_path / ".lock"):
        assert "another job is training" in asr_command(*train_arguments(data, tmp_path), status=1).err


def test_checkpoints_come_on_a_timer_and_the_last_and_best_are_kept(tmp_path, data, run, asr_command):
    timer = "checkpoint.every_n_steps=null", "checkpoint.every_minutes=1e-9", "checkpoint.keep_last=2"
    asr_command(*train_arguments(data, tmp_path, *timer, "trainer.max_steps=5"))
    assert [path.name for path in checkpoints(tmp_path)] == ["step-000000004.ckpt", "step-000000005.ckpt"]
    best, wers = torch.load(run / "checkpoints/best.ckpt")["progress"], metrics(run, "dev_wer")
    assert wers[best["step"]] == pytest.approx(best["best_wer"]) == min(wers.values())


def test_an_impossible_transcript_is_named_before_the_first_step(tmp_path, asr_command):
    write_librispeech(tmp_path, {"train-clean-5": 12, "dev-clean": 1})
    chapter = tmp_path / "LibriSpeech/train-clean-5/1/7"
    shutil.copy(chapter / "1-7-0000.flac", chapter / "1-7-0099.flac")
    with (chapter / "1-7.trans.txt").open("a") as file:
        file.write("1-7-0099" + " DO RE" * 1000)
    asr_command("prepare", "librispeech", tmp_path, tmp_path / "data")
    printed = asr_command(*train_arguments(tmp_path / "data", tmp_path / "run", "trainer.max_steps=1")).err
    assert printed.index("left out: 1-7-0099") < printed.index("12 utterances")


def test_the_worst_batches_come_first():
    plan, tokens = make_plan()
    seconds = [
        max(u.duration / speed for u, speed in zip(*order[:2], strict=True)) for order in plan.orders(0, 0, 1, 1)
    ]
    batches = [plan.batch(position)[0] for position in range(len(plan))]
    padded = np.array([len(batch) for batch in batches]) * seconds
    for cost in (padded, padded * seconds, padded * [tokens[batch].max() + 1 for batch in batches]):
        assert cost.argmax() < 3


@pytest.mark.slow
def test_an_automatic_batch_size_follows_the_memory_and_survives_a_resume(tmp_path, data, asr_command, monkeypatch):
    monkeypatch.setattr(sizing, "MIN_STEPS_PER_EPOCH", 1)

    def chosen(name, megabytes, steps):
        monkeypatch.setattr(memory, "device_memory", lambda device: megabytes * 1e6)
        asr_command(*train_arguments(data, tmp_path / name, "data.batch_seconds=auto", f"trainer.max_steps={steps}"))
        return torch.load(checkpoints(tmp_path / name)[-1])["config"]["data"]["batch_seconds"]

    small, large = chosen("small", 40, 1), chosen("large", 80, 1)
    assert 1.5 * small < large and chosen("small", 80, 2) == small


@pytest.mark.slow
def test_a_run_of_bad_steps_stops_the_job(tmp_path, asr_command):
    asr_command(
        "prepare", "librispeech", write_librispeech(tmp_path, {"train-clean-5": 40, "dev-clean": 1}), tmp_path / "data"
    )
    arguments = train_arguments(
        tmp_path / "data", tmp_path / "run", *EVERY_STEP, "trainer.max_steps=9", "run.max_bad_steps=3"
    )
    asr_command(*arguments)
    rewind(tmp_path / "run", 2)
    for utterance in Corpus(tmp_path / "data").read("train-clean-5"):
        soundfile.write(utterance.audio, np.tile([1e30, -1e30], 4000), 16_000, "FLOAT", format="WAV")
    assert "3 steps in a row were skipped" in asr_command(*arguments, status=1).err
    assert not (tmp_path / "run/model").exists()


@pytest.mark.slow
def test_host_memory_levels_off(tmp_path, data, asr_command, monkeypatch):
    counts = []

    def count(module):
        gc.collect()
        objects = gc.get_objects()
        counts.append((len(objects), sum(type(item) is torch.Tensor for item in objects)))

    monkeypatch.setattr(TransducerModule, "on_train_epoch_end", count, raising=False)
    asr_command(
        *train_arguments(data, tmp_path, "trainer.max_epochs=9", "optim.average=0", "trainer.limit_train_batches=4")
    )
    del counts[-1]  # only the last epoch has losses to report
    assert counts[-1][1] <= counts[3][1] and counts[-1][0] - counts[3][0] < 200


def test_a_stop_signal_does_not_kill_a_loader_worker_that_is_still_starting(monkeypatch):
    handling = torch.utils.data._utils.signal_handling
    install = handling._set_worker_signal_handlers  # PyTorch's own handler, which dies of SIGTERM
    monkeypatch.setattr(handling, "_set_worker_signal_handlers", lambda: (install(), os.kill(os.getpid(), 15)))
    options = {"num_workers": 2, "multiprocessing_context": "fork", "worker_init_fn": loader._outlast_stop_signals}
    assert list(loader._Loader(range(4), batch_size=None, **options)) == [0, 1, 2, 3]
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])

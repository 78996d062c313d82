"""Training on several folders, on shards, and on corpora too large to read at launch."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import checkpoints, launched, metrics, patched_program, wait_until
from tones import train_arguments, write_librispeech

from asr import InputError
from asr.cli import main
from asr.data import parts
from asr.data.batch_source import Share
from asr.settings.compose import compose, plain
from asr.settings.schema import Train
from asr.settings.typed import typed
from asr.text.tokenizer import Tokenizer
from asr.training import corpora
from asr.training.training_set import TrainingSet, make_tokenizer

AS_IF_LARGE = """
from asr.data import shuffling
from asr.training import corpora
corpora.READ_WHOLE_UP_TO = 10
shuffling.RUN, shuffling.BATCHES_PER_POOL, shuffling.FEWEST_BATCHES_PER_POOL = 4, 2, 2
shuffling.LAYOUTS[shuffling.Storage.SHARDS] = shuffling.Layout(10, streams=8, most_lanes=2, stretch=6)
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tone_source):
    """Two packed corpora, whose ids are partly the same."""
    root = tmp_path_factory.mktemp("mix")
    sources = {"large": tone_source, "small": write_librispeech(root, {"train-clean-100": 12, "dev-clean": 3})}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PACKED_ROWS", 12)
        for name, source in sources.items():
            assert main(["prepare", "librispeech", str(source), str(root / name), "--pack"]) == 0
    return root / "large", root / "small"


def mix_arguments(folders, run, *overrides):
    listed = f"[{','.join(map(str, folders))}]"
    return train_arguments(listed, run, "data.train=[train-clean-5,train-clean-100]", *overrides)


def training_set(folders, *overrides, tokenizer=None):
    settings = typed(Train, plain(compose("train", mix_arguments(folders, "RUN", *overrides)[1:])))
    utterances = corpora.read_splits(corpora.open_corpora(settings.data), settings.data.train, "train")
    return TrainingSet(settings, utterances, tokenizer or make_tokenizer(settings.tokenizer, utterances, settings.data))


def epoch_of(data, epoch=0):
    return [utterance for order in data.orders(epoch, 0, Share(0, 1, 1)) for utterance in order.utterances]


@pytest.mark.parametrize(
    ("setting", "odds"),
    [("seed=0", lambda size: size), ("data.weights=[1,3]", lambda size: 3), ("data.temperature=2", np.sqrt)],
)
def test_each_folder_has_its_share_of_the_audio(folders, setting, odds):
    data = training_set(folders, setting)

    def seconds(utterances):
        return [sum(u.duration for u in utterances if Path(u.audio).is_relative_to(folder)) for folder in folders]

    large, small = seconds(list(data.utterances))
    heard = seconds([utterance for epoch in range(4) for utterance in epoch_of(data, epoch)])
    assert heard[1] / heard[0] == pytest.approx(odds(small / large), rel=0.05)
    assert sum(heard) == pytest.approx(4 * (large + small), rel=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.weights=[1]"], "a number for each of the 2 folders"),
        (["data.weights=[1,0]"], "above 0"),
        (["data.weights=[1,2]", "data.temperature=2"], "not both"),
        (["data.train=[train-clean-5]"], "small has no split train-clean-5"),
        (["data.train=[train-clean-5,train-clean-100,oops]"], "has no split oops"),
    ],
)
def test_a_mix_that_makes_no_sense_is_refused(folders, overrides, message):
    with pytest.raises(InputError, match=message):
        training_set(folders, *overrides)


def test_a_large_corpus_is_estimated_closely_and_loses_the_same_utterances(folders, monkeypatch):
    exact = training_set(folders, "data.max_seconds=1.2", "tokenizer.kind=char")
    monkeypatch.setattr(corpora, "READ_WHOLE_UP_TO", 10)
    large = training_set(folders, "data.max_seconds=1.2", "tokenizer.kind=char")
    assert 60 < len(large.utterances) < 108 and list(large.utterances) == large.utterances[:] == list(exact.utterances)
    assert max(utterance.duration for utterance in epoch_of(large)) <= 1.2
    assert np.abs(large.tokens - exact.tokens).max() <= 2 and large.label_counts.sum() == exact.label_counts.sum()


def test_the_loader_names_what_a_large_corpus_cannot_spell(folders, monkeypatch):
    monkeypatch.setattr(corpora, "READ_WHOLE_UP_TO", 10)
    with pytest.raises(InputError, match=r"about .* the tokenizer lacks: A, F, I, M"):
        training_set(folders, tokenizer=Tokenizer.train(["DO RE"], "char", 20))
    data = training_set(folders)
    order = next(data.orders(0, 0, Share(0, 1, 1)))
    order.utterances[0] = order.utterances[0]._replace(text="DO SO")
    batch = data.reader()[order]
    assert batch.unreadable == [f"{batch.ids[0]}: the tokenizer lacks S"]
    assert (batch.weights > 0).tolist() == [False] + [True] * (len(batch.ids) - 1)


@pytest.mark.slow
def test_each_folder_has_its_dev_wer_and_a_damaged_shard_stops_nothing(tmp_path, folders, asr_command):
    folders = [shutil.copytree(folder, tmp_path / folder.name) for folder in folders]
    shard = folders[0] / "train-clean-5.shar/recording.000003.tar"
    shard.write_bytes(b"")
    model = f"finetune.from={Path(__file__).parents[1] / 'toys/rnnt'}", "model.encoder.subsampling=8", "optim.lr=1e-9"
    run = tmp_path / "run"
    printed = asr_command(*mix_arguments(folders, run, *model, "data.weights=[8,1]", "trainer.max_epochs=1")).err
    assert re.search(r"^small: 12 utterances, 0.00 h; 11.1 % of the mix", printed, re.MULTILINE)
    assert (
        11 <= printed.count(f"cannot read {shard}: the shard is truncated") == printed.count("left out of step") <= 13
    )
    assert re.search(r"dev WER at step \d+: large 0.00 %, small 0.00 %", printed)
    assert (
        metrics(run, "dev_wer/large").keys() == metrics(run, "dev_wer/small").keys() == metrics(run, "dev_wer").keys()
    )
    assert "belongs to a different run" in asr_command(*mix_arguments(folders[::-1], run, *model), status=1).err


@pytest.mark.slow
def test_a_killed_run_on_a_weighted_mix_of_shards_resumes_bit_for_bit(tmp_path, folders):
    """Two ranks read in lanes, and a shard is missing. The run goes back from the kill to its second checkpoint."""
    folders = [shutil.copytree(folder, tmp_path / folder.name) for folder in folders]
    (folders[0] / "train-clean-5.shar/recording.000003.tar").unlink()
    settings = "data.weights=[2,1]", "trainer.devices=2", "trainer.max_epochs=99", "data.dev=[]", "data.num_workers=1"
    run = tmp_path / "run"
    arguments = mix_arguments(folders, run, *settings, "checkpoint.every_n_steps=3", "checkpoint.keep_last=99")

    def kill_after_the_sixth_checkpoint():
        with launched(arguments, program=patched_program(tmp_path, AS_IF_LARGE)) as job:
            wait_until(lambda: len(checkpoints(run)) >= 6, job)
        return torch.load(checkpoints(run)[5])

    unbroken = kill_after_the_sixth_checkpoint()
    assert torch.load(checkpoints(run)[1])["progress"]["consumed"] > 0 and unbroken["progress"]["epoch"] > 0
    for path in checkpoints(run)[2:]:
        path.unlink()
    resumed = kill_after_the_sixth_checkpoint()
    log = (run / "train.log").read_text()
    assert "resuming" in log and "recording.000003.tar: No such file" in log
    torch.testing.assert_close(resumed["weights"], unbroken["weights"], rtol=0, atol=0)

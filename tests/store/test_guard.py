"""A stranger's model runs no code and reads no secret, by whichever route it is opened."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from tones import train_arguments

from asr import InputError
from asr.core.trust import trusting
from asr.store import open_model

STORED = Path(__file__).parents[1] / "formats/1"


@pytest.fixture(params=["code", "secret"])
def payload(request, tmp_path, monkeypatch):
    """A config value that would make a folder, or read a variable."""
    monkeypatch.setenv("PRIVATE", "swordfish")
    yield {"_target_": "os.mkdir", "path": str(tmp_path / "ran")} if request.param == "code" else "${oc.env:PRIVATE}"
    assert not (tmp_path / "ran").exists()
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"swordfish" in path.read_bytes() for path in written)


def checkpoint_with(path, key, value):
    stored = torch.load(STORED / "step.ckpt")
    *groups, name = key.split(".")
    node = stored["config"]
    for group in groups:
        node = node[group]
    node[name] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(stored, path)
    return path


@pytest.mark.parametrize("key", ["model.topology.durations", "model.encoder.dim", "model.ctc_head"])
def test_fine_tuning_refuses_the_source_before_it_measures_memory(tmp_path, data, asr_command, payload, key):
    source = checkpoint_with(tmp_path / "theirs.ckpt", key, payload)
    arguments = f"data.dir={data}", f"run.dir={tmp_path / 'run'}", "data=mini_librispeech", "data.batch_seconds=auto"
    printed = asr_command("train", f"finetune.from={source}", *arguments, status=1).err
    assert str(source) in printed and "swordfish" not in printed


@pytest.mark.parametrize("key", ["model.topology.durations", "data.batch_seconds", "data.batch_tokens"])
def test_resuming_takes_only_plain_values_from_a_checkpoint(tmp_path, data, asr_command, payload, key):
    source = checkpoint_with(tmp_path / "run/checkpoints/step-000000001.ckpt", key, payload)
    settings = *(STORED / "overrides.txt").read_text().split(), "data.batch_seconds=auto", "trainer.max_epochs=41"
    printed = asr_command(*train_arguments(data, tmp_path / "run", *settings), status=1).err
    assert str(source) in printed and "swordfish" not in printed


@pytest.mark.parametrize("kind", ["model", "export"])
def test_a_folder_is_refused_as_it_is_read(tmp_path, asr_command, payload, kind):
    folder = Path(shutil.copytree(STORED / kind, tmp_path / kind))
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    stored["model"]["frontend"]["bins"] = payload
    (folder / "config.yaml").write_text(json.dumps(stored))
    assert "config.yaml" in asr_command("transcribe", folder, "a.wav", status=1).err


def test_a_config_that_holds_itself_is_refused(tmp_path):
    endless = []
    endless.append(endless)
    with pytest.raises(InputError, match="more than 100,000 values"):
        open_model(checkpoint_with(tmp_path / "a.ckpt", "model.topology.durations", endless))


def test_a_checkpoint_that_lacks_a_part_is_named(tmp_path):
    torch.save({"format_version": 1, "config": {}}, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match=r"a\.ckpt is damaged"):
        open_model(tmp_path / "a.ckpt")


@pytest.mark.parametrize("target", ["tones.np.save", "tones.speak", "tones.Tokenizer", "tonesX.Model"])
def test_trusting_a_module_covers_only_the_classes_that_it_defines(tmp_path, target):
    with trusting(["tones"]), pytest.raises(InputError, match=r"refused|cannot import"):
        open_model(checkpoint_with(tmp_path / "a.ckpt", "model.encoder._target_", target))

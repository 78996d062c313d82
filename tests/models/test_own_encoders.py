import pytest
from own_encoders import RoundsDown, Strided
from tones import speak

import asr
from asr.models.contract import check_encoder


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (Strided(80, width=32), "a dim of 16, but its frames are 32 wide"),
        (Strided(80, padding=0), "gives 16 frames for 65 feature frames, and its output_length says 17"),
        (RoundsDown(80, padding=0), "must take even one feature frame"),
    ],
)
def test_a_slip_in_an_encoder_is_named(encoder, message):
    with pytest.raises(asr.InputError, match=message):
        check_encoder(encoder, 80)


@pytest.fixture
def train_own(tmp_path, data, asr_command):
    def call(config, *overrides, status=0):
        (tmp_path / "conf/model/encoder").mkdir(parents=True, exist_ok=True)
        (tmp_path / "conf/model/encoder/own.yaml").write_text(f"dim: 16\n{config}")
        settings = "model/encoder=own", "data=mini_librispeech", "tokenizer.kind=char", "data.dev=[]"
        brief = "trainer.max_steps=1", "data.batch_seconds=3", "trainer.accelerator=cpu"
        folders = f"data.dir={data}", f"run.dir={tmp_path / 'run'}"
        arguments = "train", "--config-dir", tmp_path / "conf", *settings, *brief, *folders, *overrides
        return asr_command(*arguments, status=status).err

    return call


def test_a_slip_in_its_config_gets_the_remedy(train_own):
    config = "_target_: own_encoders.Strided\n_partial_: true\n"
    assert "_partial_: true" in train_own("_target_: own_encoders.Strided\n", status=1)
    assert "~model.encoder.layers" in train_own(config, "+model.encoder.layers=2", status=1)
    assert "+model.encoder.dropout" in train_own(config, "model.encoder.dropout=0.2", status=1)
    assert "32 wide" in train_own(config, "+model.encoder.width=32", status=1)


@pytest.mark.slow
def test_an_encoder_that_cannot_be_traced_is_still_exported(tmp_path, train_own, asr_command):
    train_own("_target_: own_encoders.StockTransformer\n_partial_: true\n")
    printed = asr_command("export", tmp_path / "run", tmp_path / "export", "--trust", "own_encoders").err
    assert "with torch.export" in printed
    (expected,) = asr.load(tmp_path / "run", trust=["own_encoders"]).transcribe(speak("DO RE MI"))
    (found,) = asr.load(tmp_path / "export").transcribe(speak("DO RE MI"))
    assert found.scores.total == pytest.approx(expected.scores.total, rel=1e-3)

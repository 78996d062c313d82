import shutil

import pytest
import soundfile
import torch
from jobs import EVERY_STEP, final_weights, metrics, rewind
from tones import speak

import asr
from asr.models import Conformer
from asr.store import StoredModel, open_model
from asr.store.model_folder import build_network, save_folder
from asr.text.tokenizer import Tokenizer

NAMES = {"DO": "ut", "RE": "ré", "MI": "mi", "FA": "fa"}
NEW_LSTM = "model/predictor=lstm", "model.predictor.dim=32", "trainer.max_steps=1", "optim.lr=0"


@pytest.fixture
def tune(tmp_path, asr_command):
    """Fine-tune on a table of tones whose transcripts `write` spells."""

    def call(source, write, *settings, status=0):
        rows = ["audio,text"]
        for index in range(40):
            text = " ".join(list(NAMES)[(index + step * (index % 3 + 1)) % 4] for step in range(index % 4 + 1))
            soundfile.write(tmp_path / f"{index}.wav", speak(text, seed=index), 16_000)
            rows.append(f'{index}.wav,"{write(text)}"')
        (tmp_path / "own.csv").write_text("\n".join(rows), encoding="utf-8")
        asr_command("prepare", "table", tmp_path / "own.csv", tmp_path / "data")
        common = "data.dev=[train]", "data.batch_seconds=6", "trainer.accelerator=cpu", "trainer.precision=32-true"
        folders = f"finetune.from={source}", f"data.dir={tmp_path / 'data'}", f"run.dir={tmp_path / 'run'}"
        quiet = "data.spec_augment.time_masks=0", "data.spec_augment.frequency_masks=0", "data.speeds=[1.0]"
        quiet += "data.spec_augment.warp=0", "data.spec_augment.colour=0"
        return asr_command("train", *folders, "finetune.adapt=false", *common, *quiet, *settings, status=status).err

    return call


def renamed(text):
    return " ".join(NAMES[word] for word in text.split())


def test_text_is_written_as_the_model_knows_it(tmp_path, trained, tune):
    printed = tune(
        trained, lambda text: text.capitalize().replace(" ", ", ") + ".", "trainer.max_steps=1", "optim.lr=0"
    )
    assert "loaded: feature_mean, feature_std, encoder, ctc, predictor, joint, trivial" in printed
    assert "reset" not in printed and "left out" not in printed
    torch.testing.assert_close(final_weights(tmp_path / "run"), final_weights(trained))
    assert metrics(tmp_path / "run", "loss_transducer")[1] < 0.5


def test_the_vocabulary_grows_by_what_it_lacks(tmp_path, run, tune):
    printed = tune(run, renamed, "trainer.max_steps=1", "optim.lr=0")
    assert "the vocabulary grows" in printed and "reset" not in printed and "left out" not in printed
    assert asr.load(tmp_path / "run").transcribe(speak("FA RE DO"))[0].text == "FA RE DO"


@pytest.mark.slow
def test_a_new_vocabulary_on_a_frozen_encoder(tmp_path, run, tune):
    settings = (
        "finetune.new_tokenizer=true",
        "tokenizer.kind=bpe",
        "tokenizer.vocab_size=17",
        "finetune.freeze=[encoder]",
    )
    printed = tune(run, renamed, *settings, "optim.lr=1e-2", "trainer.max_epochs=50", "trainer.limit_val_batches=0")
    assert "reset for the new vocabulary: ctc, predictor" in printed and "frozen: encoder (" in printed
    assert asr.load(tmp_path / "run").transcribe(speak("FA RE DO"))[0].text == "fa ré ut"
    before = final_weights(run)
    assert all(torch.equal(v, before[k]) for k, v in final_weights(tmp_path / "run").items() if k.startswith("encoder"))


@pytest.mark.slow
def test_a_new_head_resumes_without_its_source(tmp_path, run, tune):
    source = shutil.copy(run / "checkpoints/best.ckpt", tmp_path)
    settings = "loss=tdt", "finetune.reset=[ctc]", "model.encoder.dropout=0.2", "trainer.max_steps=4", *EVERY_STEP
    printed = tune(source, str, *settings)
    for line in ("the blank's rows: joint.output", "reset on request: ctc", "not used: trivial"):
        assert line in printed
    expected = final_weights(tmp_path / "run")
    rewind(tmp_path / "run", 2)
    (tmp_path / "best.ckpt").unlink()
    assert "loaded" not in tune(source, str, *settings)
    torch.testing.assert_close(final_weights(tmp_path / "run"), expected, rtol=0, atol=0)


def changed_copy(run, folder, weights=None, **config):
    source = open_model(run)
    config, weights = source.config | config, source.weights | (weights or {})
    kept = {name: weights[name] for name in build_network(config, source.tokenizer.size).state_dict()}
    save_folder(StoredModel(config, source.tokenizer, kept, "test"), folder)
    return folder


@pytest.mark.slow
def test_a_new_topology_and_predictor_keep_what_each_label_had(tmp_path, run, tune):
    tune(run, str, "loss=tdt", *NEW_LSTM)
    before, after = final_weights(run), final_weights(tmp_path / "run")
    assert torch.equal(after["joint.output.weight"][:-5], before["joint.output.weight"])
    assert torch.equal(after["predictor.embedding.weight"][:-1], before["predictor.embedding.weight"][1:])


@pytest.mark.slow
def test_a_new_predictor_starts_out_answering_as_the_old_one(tmp_path, run, tune):
    tune(run, str, *NEW_LSTM)
    old, new, labels = open_model(run).build(), open_model(tmp_path / "run").build(), torch.randint(17, (50, 8))
    expected, found = (side.joint.predictor_projection(side.eval().predictor(labels)) for side in (old, new))
    assert (found - expected).square().mean() < expected.var((0, 1)).mean() / 2


def test_a_replaced_predictor_cannot_name_foreign_code(tmp_path, run, tune):
    stored = torch.load(run / "checkpoints/best.ckpt", weights_only=True)
    stored["config"]["model"]["predictor"] = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    torch.save(stored, tmp_path / "foreign.ckpt")
    assert "not a class of asr.models" in tune(tmp_path / "foreign.ckpt", str, *NEW_LSTM, status=1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_source_without_a_trivial_joiner_is_tuned_with_the_full_loss(tmp_path, run, tune):
    source = changed_copy(run, tmp_path / "source", trivial_head=False)
    tune(source, str, "trainer.max_steps=1")
    assert metrics(tmp_path / "run", "loss_transducer")[1] < 2 and not metrics(tmp_path / "run", "loss_trivial")
    shutil.rmtree(tmp_path / "run")
    tune(source, str, "trainer.max_steps=1", "loss.band=5")
    assert metrics(tmp_path / "run", "loss_trivial")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "added"), [("seed=0", False), ("loss=tdt", False), ("loss.ctc_weight=0.3", True), ("loss=ctc", True)]
)
def test_a_source_without_a_ctc_head_gets_one_only_on_request(tmp_path, run, tune, setting, added):
    source = changed_copy(run, tmp_path / "source", ctc_head=False)
    for steps in (1, 2):  # the second launch resumes
        tune(source, str, f"trainer.max_steps={steps}", setting)
        assert bool(metrics(tmp_path / "run", "loss_ctc")) == ("ctc.weight" in final_weights(tmp_path / "run")) == added


@pytest.mark.slow
def test_new_heads_learn_alike_whatever_the_size_of_the_frames(tmp_path, run, tune):
    settings = "finetune.freeze=[encoder]", "finetune.reset=[joint,trivial,ctc]", "trainer.gradient_clip_val=0"
    settings += "trainer.max_steps=6", *EVERY_STEP
    tune(run, str, *settings)
    expected = metrics((tmp_path / "run").rename(tmp_path / "plain"), "loss")
    small = {name: weight / 64 for name, weight in final_weights(run).items() if "blocks.0.norm" in name}
    source = changed_copy(run, tmp_path / "source", small)
    tune(source, str, *settings)
    rewind(tmp_path / "run", 2)
    tune(source, str, *settings)
    assert metrics(tmp_path / "run", "loss") == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("finetune.freeze=[encodr]", "'encodr' matches no weight"),
        ("finetune.freeze=['*']", "nothing to train"),
        ("model.frontend.style=kaldi", "cannot change the front end"),
    ],
)
def test_mistakes_are_named(run, tune, setting, message):
    assert message in tune(run, str, setting, status=1)


@pytest.mark.slow
def test_a_cached_encoder_runs_once_and_trains_the_same_head(tmp_path, run, tune, monkeypatch):
    settings = "finetune.freeze=[encoder]", "model.encoder.dropout=0", "data.gain_db=0", "trainer.max_epochs=2"
    settings += "finetune.reset=[joint]", "model.predictor.dropout=0"
    cache = f"finetune.cache={tmp_path / 'cache'}"
    assert "needs finetune.freeze=[encoder]" in tune(run, str, cache, status=1)
    tune(run, str, *settings)
    expected = final_weights((tmp_path / "run").rename(tmp_path / "plain"))
    clips, forward = [], Conformer.forward
    monkeypatch.setattr("asr.training.run.check_encoder", lambda *_: None)  # it runs the encoder too
    monkeypatch.setattr(Conformer, "forward", lambda self, x, *rest: (clips.append(len(x)), forward(self, x, *rest))[1])
    tune(run, str, *settings, cache)
    torch.testing.assert_close(final_weights(tmp_path / "run"), expected, atol=2e-3, rtol=0)
    assert sum(clips) == 40 and not torch.equal(expected["joint.output.bias"], final_weights(run)["joint.output.bias"])


def test_capitals_are_lowered_only_for_a_vocabulary_with_both_cases():
    cased, capitals = (Tokenizer.train([text], "char", 20) for text in ("Do re", "DO RE"))
    assert cased.needs_lower_case(["DO RE", "DO"]) and not cased.needs_lower_case(["DO RE", "Do"])
    assert not capitals.needs_lower_case(["DO RE"])

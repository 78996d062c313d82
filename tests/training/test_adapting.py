"""The default recipe of `finetune.from`, and the how-to in docs/adapting.md."""

import re
import shlex
import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import soundfile
import torch
from folders import ROOT, TESTS
from jobs import EVERY_STEP, final_weights, metrics, rewind, run_job
from places import STAND_IN, gpu
from sentencepiece import sentencepiece_model_pb2
from tones import PITCHES, speak, untrained

import asr
from asr.data.corpus import Corpus
from asr.data.general_speech import general_speech
from asr.scoring import score
from asr.settings.compose import compose, plain
from asr.store import StoredModel, open_model
from asr.store.checkpoint import load_checkpoint
from asr.store.model_folder import save_folder
from asr.text.tokenizer import Tokenizer
from asr.training.adapting import recipe
from asr.training.adapting.dev_sets import held_out_places
from asr.training.corpora import read_splits
from asr.training.vocabulary import with_vocabulary

TOY = TESTS / "toys/tdt"
WORDS = list(PITCHES)
TEXTS = [" ".join(WORDS[(index + step * (index % 3 + 1)) % 4] for step in range(index % 4 + 1)) for index in range(24)]
SHORT = "trainer.max_steps=4", "data.step_seconds=4", "trainer.val_check_interval=2"


@pytest.fixture
def adapt(tmp_path, asr_command, monkeypatch):
    """Adapt into `run` on a table of tones with no dev split, whose transcripts `write` spells."""
    monkeypatch.chdir(tmp_path)

    def call(source, *settings, write=str, status=0):
        if not (tmp_path / "data").exists():
            write_table(tmp_path / "own.csv", write)
            asr_command("prepare", "table", "own.csv", "data")
        folders = f"finetune.from={source}", "data.dir=data", "run.dir=run"
        return asr_command("train", *folders, "trainer.accelerator=cpu", *settings, status=status).err

    return call


def write_table(path, write=str):
    rows = ["audio,text"]
    for index, text in enumerate(TEXTS):
        soundfile.write(path.with_name(f"{index}.wav"), speak(text, seed=index), 16_000)
        rows.append(f'{index}.wav,"{write(text)}"')
    path.write_text("\n".join(rows), encoding="utf-8")


@pytest.fixture
def deep(tmp_path):
    """The toy model with its block twice, which spoils it a little."""
    toy = open_model(TOY)
    weights = toy.weights | {name.replace("blocks.0", "blocks.1"): each.clone() for name, each in toy.weights.items()}
    config = toy.config | {"encoder": toy.config["encoder"] | {"layers": 2}}
    save_folder(replace(toy, config=config, weights=weights), tmp_path / "deep")
    return tmp_path / "deep"


def heard(model, text="DO RE MI FA"):
    return asr.load(model, device="cpu").transcribe(speak(text))[0].text


def wers(printed, name):
    return tuple(map(float, re.search(rf"\| {name} .*?\| ([\d.]+) -> ([\d.]+)", printed).groups()))


@pytest.mark.slow
def test_the_how_to(tmp_path, deep, asr_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recipe, "MIN_STEPS", 20)
    monkeypatch.setattr(recipe, "MIN_STEP_SECONDS", 6)
    monkeypatch.setattr(recipe, "CPU_WEIGHTS", 1)  # as for a large model
    write_table(tmp_path / "calls.csv")
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/adapting.md").read_text(), re.DOTALL)[1]
    for line in block.replace("nvidia/parakeet-tdt-0.6b-v3", "deep").splitlines():
        printed = asr_command(*shlex.split(line)[1:]).err
    assert "2 of its utterances are held out" in printed and "22 utterances" in printed
    assert "Before -> after" in printed

    def right(model):
        results = asr.load(model).transcribe([speak(text, seed=99) for text in TEXTS])
        return sum(result.text == text for result, text in zip(results, TEXTS, strict=True))

    assert right("runs/calls") > right(deep)
    before, after = open_model(deep).weights, final_weights(tmp_path / "runs/calls")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert before.keys() == after.keys() and changed and all(name.startswith("encoder.blocks.1") for name in changed)
    assert not (tmp_path / "runs/calls" / ".frames").exists()
    asr_command("export", "runs/calls", "export")


@pytest.mark.slow
def test_checkpoints_hold_only_what_is_trained_and_find_their_source(tmp_path, deep, data, adapt):
    settings = *SHORT, *EVERY_STEP, "finetune.blocks=1", "optim.average=0.8", f"finetune.general={data}"
    printed = adapt(deep, *settings)
    before, after = wers(printed, "dev of data")
    assert after <= before and wers(printed, "general")[0] > 0
    last = tmp_path / "run/checkpoints/step-000000004.ckpt"
    checkpoint = load_checkpoint(last)
    assert checkpoint.source == open_model(deep).digest()
    assert all(".lora_" in name for name in (*checkpoint.weights, *checkpoint.average))
    expected = open_model(last).weights

    rewind(tmp_path / "run", 2)
    moved = deep.rename(tmp_path / "moved")
    with pytest.raises(asr.InputError, match=r"holds only what was trained.*does not exist"):
        open_model(tmp_path / "run")
    shutil.copytree(TOY, deep)
    with pytest.raises(asr.InputError, match="is another model"):
        open_model(tmp_path / "run")
    assert "finetune.lora_rank: 16 -> 4" in adapt(moved, "finetune.lora_rank=4", status=1)
    assert "resuming" in adapt(moved, "optim.average=0.8")  # with the length and sizes that it began with
    torch.testing.assert_close(open_model(last).weights, expected, atol=1e-4, rtol=0)


def test_a_stored_checkpoint_of_an_adaptation_still_opens():
    checkpoint = load_checkpoint(TESTS / "formats/3/step.ckpt")
    model = checkpoint.model(checkpoint.open_base(str(TESTS / "formats/1/model")))
    expected = safetensors.torch.load_file(TESTS / "formats/3/merged.safetensors")
    torch.testing.assert_close({name: model.weights[name] for name in expected}, expected)


@pytest.mark.slow
def test_a_run_that_spoils_the_model_hands_back_its_source(tmp_path, adapt):
    for _ in range(2):  # the second launch finds the run finished
        assert "the run's model is the source" in adapt(TOY, *SHORT, "optim.lr=5")
        torch.testing.assert_close(final_weights(tmp_path / "run"), open_model(TOY).weights, atol=0, rtol=0)
        shutil.rmtree(tmp_path / "run/model")


def styled_toy(folder):
    """The toy model, writing "Do re mi fa." for what was "DO RE MI FA"."""
    toy = open_model(TOY)
    proto = sentencepiece_model_pb2.ModelProto.FromString(toy.tokenizer.proto)
    proto.trainer_spec.model_type = proto.trainer_spec.UNIGRAM
    for entry in proto.pieces[1:]:
        entry.piece, entry.score = entry.piece.lower().replace("d", "D").replace("a", "a."), -1
    toy = replace(toy, tokenizer=Tokenizer(proto.SerializeToString()))
    for piece in "da.":
        proto.pieces.add(piece=piece, score=-1)
    save_folder(with_vocabulary(toy, Tokenizer(proto.SerializeToString())), folder)
    return folder


@pytest.mark.slow
def test_plain_transcripts_do_not_unteach_case_and_punctuation(tmp_path, adapt):
    source = styled_toy(tmp_path / "styled")
    settings = "trainer.max_steps=25", "data.step_seconds=6", "optim.lr=1e-2", "finetune.hold=0", "data.dev=[]"
    adapt(source, *settings, write=str.lower)
    assert heard(source) == heard("run") == "Do re mi fa."
    shutil.rmtree(tmp_path / "run")
    adapt(source, *settings, "finetune.keep_style=false")
    assert heard("run") != "Do re mi fa."


@pytest.mark.slow
def test_the_model_is_held_to_its_source_on_general_speech(tmp_path, adapt):
    def outputs(model):
        return torch.cat(asr.load(model, ["decoder=ctc_greedy"]).encoder(general_speech()[:8])).log_softmax(1)

    source, drift = outputs(TOY), {}
    for hold in (0, 1):
        settings = "trainer.max_steps=10", "data.step_seconds=4", "data.dev=[]", f"finetune.hold={hold}"
        adapt(TOY, *settings, "optim.lr=5e-3", write=lambda text: text.replace("DO", "MI"))
        drift[hold] = (source.exp() * (source - outputs("run"))).sum()
        shutil.rmtree(tmp_path / "run")
    assert drift[1] < drift[0] / 2


@pytest.mark.slow
def test_a_new_script_is_learnt(adapt):
    def write(text):
        return text.replace("DO", "ДО").replace("RE", "РЕ")  # noqa: RUF001

    printed = adapt(TOY, "trainer.max_steps=40", "data.step_seconds=6", "optim.lr=1e-2", "data.dev=[]", write=write)
    assert "the vocabulary grows" in printed and "all that follows the encoder" in printed
    results = asr.load("run").transcribe([speak(text, seed=99) for text in TEXTS])
    found = {str(place): result.text for place, result in enumerate(results)}
    assert score({str(place): write(text) for place, text in enumerate(TEXTS)}, found).wer < 20


@pytest.mark.slow
def test_a_rare_character_trains_only_its_own_rows(tmp_path, adapt):
    adapt(TOY, *SHORT, "data.dev=[]", write=lambda text: "É" if text == "DO" else text)
    before, after = (
        open_model(TOY).weights["joint.output.weight"],
        final_weights(tmp_path / "run")["joint.output.weight"],
    )
    assert torch.equal(torch.cat([after[:17], after[18:]]), before)
    assert not torch.allclose(after[17], before[:17].mean(0), atol=1e-4)


@pytest.mark.parametrize("setting", ["model/predictor=lstm", "model/joint=additive", "loss=ctc", "loss=multiblank"])
def test_the_old_labels_keep_their_logits_in_a_grown_vocabulary(setting):
    config, tokenizer, old = untrained(setting)
    proto = sentencepiece_model_pb2.ModelProto.FromString(tokenizer.proto)
    proto.pieces.add(piece="É")
    source = StoredModel(plain(config.model), tokenizer, old.state_dict(), "test")
    new = with_vocabulary(source, Tokenizer(proto.SerializeToString())).build()
    frames, labels = torch.randn(1, 4, 32), torch.tensor([[3, 16, 0]])

    def logits(network):
        if not network.topology.has_joint:
            return network.ctc(frames)
        return network.join(network.project(frames), network.joint.predictor_projection(network.predictor(labels)))

    torch.testing.assert_close(torch.cat([logits(new)[..., :17], logits(new)[..., 18:]], -1), logits(old))


@pytest.mark.slow
@pytest.mark.parametrize("device", [pytest.param(STAND_IN, id="stand-in"), gpu(0)])
def test_a_device_adapts_as_the_cpu_does(tmp_path, adapt, device):
    source = styled_toy(tmp_path / "styled")
    settings = "trainer.max_steps=2", "data.step_seconds=3", "trainer.precision=32-true", *EVERY_STEP
    settings += "model.encoder.dropout=0", "trainer.val_check_interval=2"
    adapt(source, *settings, write=str.lower)
    expected = metrics((tmp_path / "run").rename(tmp_path / "cpu"), "grad_norm")
    with device.use():
        adapt(source, *settings, device.setting)
    assert metrics(tmp_path / "run", "grad_norm") == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_two_ranks_train_all_weights_on_a_mix(tmp_path, deep, data, asr_command):
    write_table(tmp_path / "own.csv")
    asr_command("prepare", "table", tmp_path / "own.csv", tmp_path / "own")
    folders = f"finetune.from={deep}", f"data.dir=[{tmp_path / 'own'},{data}]", f"run.dir={tmp_path / 'run'}"
    settings = "data.train=[train,train-clean-5]", "finetune.lora_rank=0", "finetune.blocks=1", *SHORT
    printed = run_job(["train", *folders, *settings, "trainer.accelerator=cpu", "trainer.devices=2"])
    assert wers(printed, "dev of own") and wers(printed, "dev of data")
    assert "encoder.blocks.1.norm.weight" in load_checkpoint(tmp_path / "run/checkpoints/best.ckpt").weights


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["archive", "ctc"])
def test_other_kinds_of_model_adapt(tmp_path, adapt, kind):
    source = TESTS / "store/written_by_nemo/streaming_hybrid.nemo"
    if kind == "ctc":
        config, tokenizer, network = untrained("loss=ctc")
        save_folder(
            StoredModel(plain(config.model), tokenizer, network.state_dict(), "test"), source := tmp_path / "ctc"
        )
    for steps in (1, 2):  # the second launch resumes
        assert "Before -> after" in adapt(source, f"trainer.max_steps={steps}", "data.step_seconds=2")
    assert open_model(tmp_path / "run/checkpoints/best.ckpt").build()


@pytest.mark.parametrize(
    ("hours", "device", "expected"),
    [(1 / 6, "cpu", (200, 20, 16)), (1000, "cpu", (200, 600, 64)), (1000, "cuda", (6000, 600, 0))],
)
def test_the_length_follows_the_data_and_the_device(hours, device, expected):
    config = compose("train", ["finetune.from=x", "data.dir=x", "run.dir=x"])
    sizes = recipe.Sizes(hours, utterances=int(hours * 900), dev_hours=10, device=torch.device(device))
    recipe.choose(config, set(), open_model(TOY).build_empty(), sizes)
    assert (config.trainer.max_steps, config.data.step_seconds, config.finetune.lora_rank) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["finetune.adapt=true", "loss=ctc"], "so leave out loss"),
        (["finetune.lora_rank=4", "finetune.freeze=[joint]"], "which finetune.freeze turns off"),
        (["finetune.blocks=3"], "the encoder has 1"),
        (["data.dev=[nope]"], "has no split nope"),
        (["finetune.general=nowhere"], "nowhere does not exist"),
    ],
)
def test_mistakes_are_named(adapt, settings, message):
    assert message in adapt(TOY, *settings, status=1)


def test_model_labelled_utterances_are_held_out_only_where_there_are_no_others(data):
    corpus = Corpus(data)
    train = read_splits(corpus, ["train-clean-5", "test-clean"], "train")  # 96 utterances, then 9
    corpus.splits["train-clean-5"] = replace(corpus.splits["train-clean-5"], labelled_by="a model")
    assert held_out_places(train, ["dev"])[corpus].tolist() == [96]
    corpus.splits["test-clean"] = replace(corpus.splits["test-clean"], labelled_by="a model")
    assert len(held_out_places(train, ["dev"])[corpus]) == 10

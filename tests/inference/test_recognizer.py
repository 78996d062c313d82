import itertools
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml
from tones import LEARNS, PITCHES, speak, train_arguments, untrained

import asr
from asr.data.corpus import Corpus
from asr.inference import Recognizer
from asr.settings.compose import compose, plain
from asr.store.model_folder import build_network
from asr.text.tokenizer import Tokenizer

RUNS = [" ".join([word] * times) for word in PITCHES for times in range(1, 9)]
SENTENCES = ["DO RE MI", "FA", "MI RE FA DO"]


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"clip {index}.wav" for index in range(len(SENTENCES))]
    for path, text in zip(paths, SENTENCES, strict=True):
        soundfile.write(path, speak(text), 16_000)
    return paths


@pytest.mark.parametrize("decoder", ["greedy", "modified_beam", "beam"])
def test_decode_writes_results_that_score_agrees_with(tmp_path, trained, data, asr_command, decoder):
    table = asr_command(
        "decode", trained, data, "--splits", "test-clean,test-other", "--out", tmp_path, f"decoder={decoder}"
    ).out
    assert "9 of 2,620 (partial split)" in table
    for split, entry in json.loads((tmp_path / "results.json").read_text())["splits"].items():
        sides = (tmp_path / f"{split}.{side}.tsv" for side in ("ref", "hyp"))
        assert json.loads(asr_command("score", *sides, "--json").out).items() <= entry.items()
        assert entry["wer"] < 10 and entry["rtfx"] > 0 and entry["utterances"] == len(Corpus(data).read(split))


@pytest.mark.parametrize("trained", ["tdt"], indirect=True)
def test_stateless_tdt_writes_a_word_as_often_as_it_is_said(trained):
    assert [result.text for result in asr.load(trained).transcribe(map(speak, RUNS))] == RUNS


@pytest.mark.slow
def test_stateless_rnnt_on_characters_learns_to_count(tmp_path, asr_command):
    rng, rows = np.random.default_rng(0), ["audio,text"]
    for index in range(128):
        text = " ".join(rng.choice(RUNS, rng.integers(1, 3)))
        soundfile.write(tmp_path / f"{index}.flac", speak(text, seed=index + 1), 16_000)
        rows.append(f"{index}.flac,{text}")
    (tmp_path / "train.csv").write_text("\n".join(rows))
    asr_command("prepare", "table", tmp_path / "train.csv", tmp_path / "data")
    own = "tokenizer.kind=char model.encoder.subsampling=4 trainer.max_epochs=10 data.train=[train] data.dev=[]"
    asr_command(*train_arguments(tmp_path / "data", tmp_path / "run", *LEARNS, *own.split()))
    results = asr.load(tmp_path / "run").transcribe(map(speak, RUNS))
    wrong = [text for text, result in zip(RUNS, results, strict=True) if result.text != text]
    assert len(wrong) <= 2  # where training ends depends on the processor's rounding


@pytest.mark.parametrize(
    ("pieces", "factor", "loss", "limit"),
    [(500, 4, "rnnt", 1), (500, 8, "rnnt", 10), (128, 4, "rnnt", 10), (500, 4, "tdt", 10)],
)
def test_modified_beam_takes_one_label_a_frame_only_where_labels_are_sparse(pieces, factor, loss, limit):
    config = untrained(f"model.encoder.subsampling={factor}", f"loss={loss}")[0]
    tokenizer = Tokenizer.train(["".join(word) for word in itertools.permutations("abcdefg", 4)], "bpe", pieces)
    decoder = plain(compose("decode", ["decoder=modified_beam"]).decoder)
    assert Recognizer(build_network(plain(config.model), pieces), tokenizer, decoder).decoder["max_symbols"] == limit


def test_every_kind_of_model_transcribes(tmp_path, run, files, asr_command):
    shutil.copytree(run / "model", tmp_path / "moved")
    shutil.copytree(run / "checkpoints", tmp_path / "unfinished/checkpoints")
    for model in (run, tmp_path / "moved", run / "checkpoints/best.ckpt", tmp_path / "unfinished"):
        assert asr_command("transcribe", model, *files).out.splitlines() == SENTENCES


def test_python_takes_paths_and_arrays(run, files):
    recognizer, samples = asr.load(run, ["decoder=modified_beam"]), speak("FA DO")
    inputs = [
        files[0],
        str(files[1]),
        samples.astype(np.float64),
        torch.tensor(samples),
        (samples * 32767).astype(np.int16),
    ]
    assert [result.text for result in recognizer.transcribe(inputs)] == [*SENTENCES[:2], *["FA DO"] * 3]
    assert [word.word for word in recognizer.transcribe(samples)[0].words] == ["FA", "DO"]
    assert [result.text for result in recognizer.transcribe([samples[:0], samples[:1], samples[:800]])] == [""] * 3
    for bad, message in ((np.zeros((2, 999)), "input 1 has shape"), (samples * np.nan, "input 1 must hold finite")):
        with pytest.raises(asr.InputError, match=message):
            recognizer.transcribe([samples, bad])


@pytest.mark.parametrize("decoder", ["greedy", "modified_beam"])
def test_words_and_times_do_not_depend_on_the_batch(trained, decoder):
    recognizer, short = asr.load(trained, [f"decoder={decoder}"]), speak("DO RE MI FA")
    (alone,), (_, beside) = recognizer.transcribe([short]), recognizer.transcribe([speak("MI DO " * 42), short])
    assert [(w.word, w.start, w.end) for w in alone.words] == [(w.word, w.start, w.end) for w in beside.words] != []


def test_output_formats(run, files, asr_command):
    rows = [json.loads(line) for line in asr_command("transcribe", run, "--format", "json", *files).out.splitlines()]
    assert [(row["audio"], row["text"]) for row in rows] == list(zip(map(str, files), SENTENCES, strict=True))
    words = rows[0]["words"]
    assert all(
        0 <= w["start"] < w["end"] <= soundfile.info(files[0]).duration and 0 < w["confidence"] <= 1 for w in words
    )
    end = soundfile.info(files[0]).duration  # a cue stays for a second where it can
    span = f"00:00:0{words[0]['start']:.3f} --> 00:00:0{end:.3f}\nDO RE MI\n\n"
    assert asr_command("transcribe", run, files[0], "--format", "vtt").out == "WEBVTT\n\n" + span
    assert asr_command("transcribe", run, files[0], "--format", "srt").out == "1\n" + span.replace(".", ",")
    first = asr_command("transcribe", run, files[0], "--format", "ctm").out.splitlines()[0]
    assert first.startswith(f"clip_0 1 {words[0]['start']:.2f} ") and first.split()[4] == "DO"


def test_a_bad_file_is_named_and_the_others_keep_their_lines(run, files, asr_command):
    files[1].write_text("not audio")
    printed = asr_command("transcribe", run, *files, status=1)
    assert printed.out.splitlines() == [SENTENCES[0], "", SENTENCES[2]] and f"cannot read {files[1]}" in printed.err


@pytest.mark.parametrize(
    "planted",
    [
        {"_target_": "pathlib.Path.touch"},
        {"_target_": "asr.models.joint.torch.save"},
        {"_target_": "asr.core.files.write_text"},
        {"_target_": "asr.models.LogMel", "style": "${oc.env:HOME}"},
        {"_target_": "asr.models.LogMel", "_args_": [{"_target_": "os.getcwd"}]},
    ],
)
def test_a_model_folder_runs_no_code_that_it_names(tmp_path, run, planted):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["model"]["frontend"] = planted
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(asr.InputError, match=r"config\.yaml (names _target_|holds the interpolation)"):
        asr.load(folder)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"format_version": 1, "weights": Planted()}, tmp_path / "a.ckpt")
    with pytest.raises(asr.InputError, match="could run code"):
        asr.load(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-99], "model.safetensors is damaged"),
        ("tokenizer.model", lambda data: data.replace(b"DO", b"OD"), "not the tokenizer that this model"),
        ("tokenizer.model", lambda data: b"", "not a SentencePiece model"),
        ("config.yaml", lambda data: data.replace(b"version: 1", b"version: 2"), "format version 2"),
        ("config.yaml", lambda data: data.replace(b"layers: 1", b"layers: 2"), "do not fit its config"),
    ],
)
def test_a_damaged_model_folder_is_named(tmp_path, run, name, change, message):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(asr.InputError, match=message):
        asr.load(folder)

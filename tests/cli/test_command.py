import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from folders import ROOT
from tones import SMALL, train_arguments

from asr.cli import main

COMMANDS = ["demo", "prepare", "train", "decode", "transcribe", "score", "export", "align", "average", "plan"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_each_command_and_gives_an_example(command, capsys):
    for argv, expected in (([], command), ([command], f"examples:\n  asr {command} ")):
        with pytest.raises(SystemExit, match="0"):
            main([*argv, "--help"])
        assert expected in capsys.readouterr().out


def test_help_and_scoring_do_not_load_torch():
    code = "import sys, asr.cli, asr.scoring; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_show_prints_settings_and_choices(asr_command):
    printed = asr_command("train", "experiment=an4_tdt", "--show").out
    assert "kind: tdt" in printed and "# optim=adamw|muon" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("prepare librispeech nowhere out", "folder nowhere does not exist"),
        ("prepare librispeech . out", "holds no LibriSpeech split"),
        ("prepare an4 . out", "an4_train.fileids: No such file"),
        ("train experiment=demo", "give data.dir=... run.dir=..."),
        ("train experiment=nothing", "unknown config 'experiment/nothing'; choose from an4_rnnt"),
        ("train data.dir=nowhere run.dir=out", "folder nowhere does not exist"),
        ("train data.dir=. run.dir=out", "run `asr prepare` first"),
        ("train data.dir=DATA run.dir=out", "has no split train; it has train-clean-5"),
        ("TRAIN optim.rate=1", "unknown config key 'optim.rate'"),
        ("TRAIN nonsense", "nonsense"),
        ("TRAIN optim.lr=fast", "optim.lr must be a number, at least 0; got fast"),
        ("TRAIN +trainer.speed=9", "'trainer.speed'"),
        ("TRAIN +model.encoder.depth=9", "the nearest is model.encoder.layers"),
        ("TRAIN model.encoder.subsampling=6", "subsampling must be 4 or 8"),
        ("TRAIN trainer.max_epochs=0", "trainer.max_epochs"),
        ("TRAIN tokenizer.vocab_size=5", "too small"),
        ("TRAIN loss.topology.kind=tdt", "TDT needs a duration"),
        ("TRAIN loss=pruned_tdt loss.topology.durations=[0,2]", "pruned TDT needs duration 1"),
        ("TRAIN loss.omega=0.1", "omega is a TDT option"),
        ("TRAIN loss=ctc loss.band=5", "loss.band belongs to a transducer"),
        ("TRAIN loss=tdt loss.backend=k2", "k2 has no 'tdt'"),
        ("plan loss=ctc", "no joint"),
        ("align RUN absent.wav DO", "cannot read absent.wav"),
        ("decode nowhere DATA --out out", "model nowhere does not exist"),
        ("decode . DATA --out out", "holds no model"),
        ("decode RUN DATA --splits test-clean,tset --out out", "has no split tset"),
        ("decode RUN DATA --out out decoder.width=3", "unknown config key 'decoder.width'"),
        ("transcribe RUN absent.wav", "cannot read absent.wav: No such file"),
        (
            "transcribe RUN a.wav decoder=best",
            "choose from beam, ctc_beam, ctc_greedy, graph_greedy, greedy",
        ),
        ("score absent.tsv other.tsv", "absent.tsv: No such file"),
        ("export nowhere out", "model nowhere does not exist"),
    ],
)
def test_bad_input_gives_a_short_message(argv, message, tmp_path, monkeypatch, data, run, asr_command):
    monkeypatch.chdir(tmp_path)
    argv = argv.replace("TRAIN", " ".join(train_arguments("DATA", "out")))
    printed = asr_command(
        *(word.replace("DATA", str(data)).replace("RUN", str(run)) for word in argv.split()), status=1
    )
    assert message in printed.err and len(printed.err.splitlines()) == 1


def test_awkward_folder_names_work(tmp_path, data, asr_command):
    run = tmp_path / "José's run (1), lr=3"
    asr_command(*train_arguments(data, run, "trainer.max_steps=1"))
    assert (run / "model").is_dir()


@pytest.mark.slow
def test_the_recipe_runs_every_stage_and_runs_again(tmp_path, tone_source, asr_command):
    def recipe(*options):
        command = [
            ROOT / "recipes/librispeech/run.sh",
            tone_source,
            tmp_path,
            *SMALL[1:],
            "trainer.max_steps=2",
            *options,
        ]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=True)

    (tmp_path / "text.txt").write_text("do re\nmi fa\n")
    asr_command("lm", tmp_path / "text.txt", tmp_path / "words.arpa")
    table = recipe("--lm", tmp_path / "words.arpa").stdout
    assert table.count("| test-clean") == table.count("| test-other") == 3 and table.count("(partial split) |") == 6
    assert (tmp_path / "mini_librispeech_rnnt/export/encoder.onnx").exists()
    assert "already finished" in recipe("--stage", "2", "--stop-stage", "2").stderr


@pytest.mark.slow
def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    code = (
        "import sys, asr.cli, asr.settings.compose; print(asr.settings.compose.config_dir()); sys.exit(asr.cli.main())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-c", code, "demo", "out", "debug=smoke"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(tmp_path / "site/asr/conf")) and (tmp_path / "out/export/joiner.onnx").exists()
    assert json.loads((tmp_path / "out/results/results.json").read_text())["splits"]["test"]["utterances"] == 120

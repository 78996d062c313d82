"""`make gpu-check` and its kit, at toy size on the CPU, and the counts of a GPU's work."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
import soundfile
from gpu_checks import kit, report
from gpu_checks.runner import ROOT, Runner
from tones import speak


def script(name, *arguments):
    command = [sys.executable, ROOT / "scripts" / name, *arguments]
    return subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def packed(tmp_path_factory, tone_source):
    an4 = tmp_path_factory.mktemp("an4")
    (an4 / "etc").mkdir()
    for part, speakers in (("train", 12), ("test", 1)):
        names = [f"{part}{speaker}/an{take}-{part}{speaker}" for speaker in range(speakers) for take in range(2)]
        for seed, name in enumerate(names):
            (an4 / "wav" / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(an4 / f"wav/{name}.wav", speak("DO RE", seed=seed), 16_000)
        (an4 / f"etc/an4_{part}.fileids").write_text("\n".join(names))
        (an4 / f"etc/an4_{part}.transcription").write_text("".join(f"DO RE ({n.split('/')[1]})\n" for n in names))
    folder = tmp_path_factory.mktemp("kit")
    done = script("gpu_kit.py", folder, "--no-wheels", "--an4", an4, "--librispeech", tone_source)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "shown"),
    [
        ("a", ["tests of the kernels | passed", "tests of the jobs | passed"]),
        ("b", ["the demo | passed", "resuming from OUT/b/an4", "relative difference from PyTorch"]),
        (
            "c",
            [
                "; torchaudio ",
                "; transformers + ",
                ", greedy",
                "2 of 2 equal",
                "Self CPU",
                "against plain PyTorch layers",
            ],
        ),
        ("d", ["train-clean-5: 96 utterances", "3 steps", "dev-clean WER"]),
    ],
)
def test_each_stage_runs_at_toy_size(tmp_path, packed, stage, shown):
    done = script("gpu_check.py", tmp_path, "--toy", "--kit", packed, "--stages", stage)
    page = (tmp_path / "report.md").read_text()
    assert done.returncode == 0, page
    assert all(text in page for text in shown), page
    assert page.count("Not run.") == 3 and str(tmp_path) not in page


@pytest.mark.slow
def test_a_step_that_fails_or_hangs_is_reported_and_the_next_runs(tmp_path):
    def stage(runner, _):
        for name, code in {"fails": "raise OSError('no | luck')", "hangs": "input()", "works": ""}.items():
            with runner.step(name):
                runner.python("-c", code.replace("input()", "import time; time.sleep(99)"), limit=2 if code else 60)

    runner = Runner(tmp_path / "a", None, toy=True)
    runner.run_stage(stage, None)
    report.write_report(tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert [step.outcome for step in runner.steps[1:]] == ["failed", "failed", "passed"] and not runner.passed
    assert "    OSError: no | luck" in page and "ran out of time" in page


def test_the_kit_brings_what_a_usual_image_lacks(tmp_path):
    lacking = kit.lacking_packages(kit.USUAL_IMAGE)
    assert {"av", "hydra-core", "omegaconf", "lhotse", "jiwer"} <= lacking.keys()
    assert not [name for name in lacking if name.startswith(("nvidia", "torch", "triton"))]
    assert "av" not in kit.lacking_packages(kit.USUAL_IMAGE | kit.package_names(["AV==19.0"]))

    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/brought-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("brought.py", "print('here')")
        wheel.writestr("brought-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: brought\nVersion: 1\n")
        wheel.writestr("brought-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("brought-1.dist-info/RECORD", "")
    runner = Runner(tmp_path / "a", kit.install_wheels(tmp_path, tmp_path / "packages"), toy=True)
    assert runner.python("-m", "brought") == "here\n"


@pytest.mark.slow
def test_a_step_and_each_search_are_counted(tmp_path):
    done = script("benchmark.py", "counts", "--toy", "--json", tmp_path / "counts.json")
    assert done.returncode == 0, done.stderr
    rows = {row["case"].partition(", ")[2]: row for row in json.loads((tmp_path / "counts.json").read_text())}
    compiling = rows.pop("an epoch")
    assert 1 <= compiling["compilations"] <= 3 < compiling["batches"]
    assert 100 < rows["librispeech_960_rnnt"]["launches"] < 1_000
    assert len(rows) == 7 and all(row["operators"] > 0 and row["waits"] > 0 for row in rows.values())
    assert rows["librispeech_960_rnnt"]["operators"] > 500 and rows["librispeech_960_rnnt"]["waits"] <= 1
    assert rows["greedy"]["all_waits"] == {"_to_copy": rows["greedy"]["steps"] // 16}
    assert rows["modified_beam"]["waits"] <= 1

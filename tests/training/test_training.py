import json
import re
import shutil

import pytest
import soundfile
import torch
from jobs import EVERY_STEP, final_weights, metrics, rewind
from tones import train_arguments, untrained, write_librispeech

from asr.settings.compose import compose, config_dir, plain
from asr.store.model_folder import build_network
from asr.training.memory import Probe
from asr.training.optim import MuonAdamW
from asr.training.validation import dev_subset

CHOICES = [
    f"{path.parent.relative_to(config_dir()).as_posix()}={path.stem}"
    for path in sorted(config_dir().glob("*/**/*.yaml"))
    if path.stem != "base"
]


@pytest.mark.slow
@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_builds_and_takes_a_step(choice):
    config = compose("train", ["data.dir=DATA", "run.dir=RUN", choice])
    config.model.encoder.layers, config.trainer.precision = 1, "32-true"
    probe = Probe(config, 30, 1.5, 6, config.loss.band, torch.device("cpu"))
    optimiser = MuonAdamW(probe.network, config.optim.muon, config.optim.lr, 0.0, config.optim.betas)
    before = [parameter.detach().clone() for parameter in probe.network.parameters()]
    probe.step(2)()
    optimiser.step()
    for (name, after), start in zip(probe.network.named_parameters(), before, strict=True):
        assert after.isfinite().all() and not torch.equal(after, start), name  # DDP refuses an unused weight


@pytest.mark.parametrize(("size", "millions"), [("small", 30), ("medium", 80), ("large", 120)])
def test_the_encoder_sizes(size, millions):
    config = compose("train", ["data.dir=DATA", "run.dir=RUN", f"model/encoder={size}"])
    parameters = sum(parameter.numel() for parameter in build_network(plain(config.model), 500).parameters())
    assert parameters == pytest.approx(millions * 1e6, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("optim", ["muon", "adamw"])
def test_resuming_ends_on_the_weights_of_the_unbroken_run(tmp_path, data, asr_command, optim):
    arguments = train_arguments(
        data, tmp_path, *EVERY_STEP, "trainer.max_epochs=2", "optim.average=0.5", f"optim={optim}"
    )
    asr_command(*arguments)
    expected, losses = final_weights(tmp_path), metrics(tmp_path, "loss")
    epoch = next(step for step, value in metrics(tmp_path, "epoch").items() if value == 1)
    for step in (len(losses) - 3, epoch, 5):
        rewind(tmp_path, step)
        assert torch.load(tmp_path / f"checkpoints/step-{step:09}.ckpt", weights_only=True)["progress"]["step"] == step
        assert "resuming from" in asr_command(*arguments).err
        torch.testing.assert_close(final_weights(tmp_path), expected, rtol=0, atol=0)
        assert metrics(tmp_path, "loss") == losses


def test_the_model_is_the_mean_of_the_last_weights(tmp_path, data, asr_command):
    asr_command(*train_arguments(data, tmp_path, *EVERY_STEP, "trainer.max_steps=10", "optim.average=0.35"))
    last = [torch.load(path)["weights"] for path in sorted(tmp_path.glob("checkpoints/step-*"))[-4:]]
    mean = {name: sum(weights[name] for weights in last) / 4 for name in last[0]}
    torch.testing.assert_close(final_weights(tmp_path), mean)


def test_a_finished_run_is_never_overwritten(tmp_path, data, asr_command):
    asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=3"))
    first = (tmp_path / "model/model.safetensors").read_bytes()
    assert "already finished" in asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=3")).err
    asr_command(*train_arguments(data, tmp_path, "trainer.max_steps=5"))
    assert (tmp_path / "model-step-3/model.safetensors").read_bytes() == first
    assert (tmp_path / "model/model.safetensors").read_bytes() != first
    shutil.rmtree(tmp_path / "checkpoints")
    assert "holds a finished model" in asr_command(*train_arguments(data, tmp_path), status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("steps", [20, 40])
def test_schedules_are_fractions_of_the_run(tmp_path, data, asr_command, steps):
    schedule = "optim.lr=0.01", "optim.warmup=0.2", "optim.decay=0.5", f"trainer.max_steps={steps}"
    asr_command(*train_arguments(data, tmp_path, "trainer.log_every_n_steps=1", *schedule))
    middles = [(step + 0.5) / steps for step in range(steps)]
    expected = [0.01 * min(done / 0.2, 1, (1 - done) / 0.5) for done in middles]
    assert list(metrics(tmp_path, "lr").values()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_stuck_run_is_called_out(tmp_path, data, run, asr_command):
    printed = asr_command(*train_arguments(data, tmp_path, "trainer.max_epochs=2", "optim.lr=1e-3"))
    assert list(metrics(tmp_path, "dev_empty").values())[-1] == 1 and "looks stuck" in printed.err
    assert "looks stuck" not in (run / "train.log").read_text()


def test_training_and_decoding_report_one_wer(tmp_path, run, asr_command):
    data, sizes = tmp_path / "data", {"train-clean-5": 4, "dev-clean": 9}
    transcripts = next(write_librispeech(tmp_path, sizes).glob("*/dev-clean/*/*/*.txt"))
    transcripts.write_text(transcripts.read_text().replace(" DO", " SO", 3).replace(" FA", ""))
    asr_command("prepare", "librispeech", tmp_path, data)
    asr_command(
        "train",
        f"finetune.from={run}",
        "data=mini_librispeech",
        f"data.dir={data}",
        f"run.dir={tmp_path}",
        "trainer.max_steps=1",
        "optim.lr=0",
    )
    asr_command("decode", tmp_path, data, "--splits", "dev-clean", "--out", tmp_path / "results")
    wer = json.loads((tmp_path / "results/results.json").read_text())["splits"]["dev-clean"]["wer"]
    assert 0 < wer < 100 and list(metrics(tmp_path, "dev_wer").values())[-1] == pytest.approx(wer, rel=1e-4)


def test_training_names_an_utterance_with_no_path_and_goes_on(tmp_path, data, asr_command):
    dense = "loss=pruned_tdt", "loss.topology.durations=[1,2]", "tokenizer.kind=char", "model.encoder.subsampling=8"
    printed = asr_command(*train_arguments(data, tmp_path, *dense, "data.speeds=[1.3]", "trainer.max_epochs=1"))
    assert "too many labels for their frames: 1-7-0" in printed.err
    assert all(weight.isfinite().all() for weight in final_weights(tmp_path).values())


@pytest.mark.parametrize(("muon", "has_bfloat16"), [(True, True), (True, False), (False, False)])
def test_the_optimiser_matches_pytorch(muon, has_bfloat16, monkeypatch):
    monkeypatch.setattr("asr.training.optim.has_bfloat16", lambda device: has_bfloat16)
    ours, theirs = untrained()[2], untrained()[2]
    theirs.load_state_dict(ours.state_dict())
    before = [parameter.detach().clone() for parameter in ours.parameters()]
    named, hidden = dict(theirs.named_parameters()), re.compile(r"(encoder|predictor\.mix|joint\.\w+_projection)\..*")
    matrices = [named.pop(name) for name in list(named) if muon and hidden.fullmatch(name) and named[name].ndim == 2]
    groups = [
        {"params": [p for p in named.values() if (p.ndim > 1) == wide], "weight_decay": 0.1 * wide} for wide in (1, 0)
    ]
    optimisers = [MuonAdamW(ours, muon, 0.01, 0.1, [0.9, 0.98]), torch.optim.AdamW(groups, 0.01, (0.9, 0.98))]
    if muon:
        optimisers.append(torch.optim.Muon(matrices, 0.01, 0.1, adjust_lr_fn="match_rms_adamw"))
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for a, b, start in zip(ours.parameters(), theirs.parameters(), before, strict=True):
        assert (a - b).norm() < (0.05 if muon else 1e-4) * (b - start).norm()


def test_a_new_encoder_passes_its_features_through():
    encoder, features = untrained("model.encoder.layers=3")[2].encoder, torch.randn(4, 200, 80)
    encoder.initialise()
    subsampled, _, packing = encoder.subsample(features, lengths := torch.tensor([200] * 4), 0, dense=False)
    assert 0.5 < packing.pad(subsampled).std() < 2
    expected = torch.nn.functional.layer_norm(subsampled, (encoder.dim,))
    torch.testing.assert_close(encoder(features, lengths)[0], expected, atol=1e-3, rtol=0)


def test_a_share_of_the_dev_set_is_spread_over_it():
    assert dev_subset(list(range(100)), 0.04) == [0, 25, 50, 75]
    assert dev_subset(list(range(64)), 1) == list(range(0, 64, 2))
    assert dev_subset([0, 1], 5) == dev_subset([0, 1], None) == [0, 1] and dev_subset([0, 1], 0) == []


def test_training_time_runs_on_across_launches(tmp_path, data, asr_command):
    arguments = train_arguments(data, tmp_path, "trainer.max_steps=4", *EVERY_STEP)
    asr_command(*arguments)
    rewind(tmp_path, 2)
    rows = (tmp_path / "metrics.csv").read_text().splitlines()[:3]
    (tmp_path / "metrics.csv").write_text(
        f"{rows[0]}\n{rows[1].rpartition(',')[0]}\n{rows[2].rpartition(',')[0]},9000\n"
    )
    asr_command(*arguments)
    seconds = metrics(tmp_path, "training_seconds")
    assert list(seconds) == [2, 3, 4] and 9000 == seconds[2] <= seconds[3] <= seconds[4] > 9000


def test_recomputing_activations_changes_no_weight(tmp_path, data, asr_command):
    for recompute in (False, True):
        asr_command(
            *train_arguments(data, tmp_path / str(recompute), "trainer.max_steps=3", f"run.recompute={recompute}")
        )
    torch.testing.assert_close(final_weights(tmp_path / "True"), final_weights(tmp_path / "False"), rtol=0, atol=0)


@pytest.mark.slow
def test_compiling_does_not_start_again_for_every_length(tmp_path, data, asr_command):
    settings = (
        "trainer.max_epochs=2",
        "model.encoder.layers=2",
        "model.encoder.dropout=0",
        "optim=adamw",
        "trainer.log_every_n_steps=1",
    )
    torch._dynamo.utils.counters.clear()
    asr_command(*train_arguments(data, tmp_path / "compiled", *settings, "run.compile=aot_eager"))
    assert 1 <= torch._dynamo.utils.counters["stats"]["unique_graphs"] <= 3
    asr_command(*train_arguments(data, tmp_path / "eager", *settings))
    assert metrics(tmp_path / "compiled", "loss") == pytest.approx(metrics(tmp_path / "eager", "loss"), rel=1e-3)


@pytest.mark.parametrize("precision", ["bf16-mixed", "32-true"])
def test_noise_and_cr_ctc_train(tmp_path, data, asr_command, precision):
    for part in ("music", "noise", "speech"):
        (tmp_path / "musan" / part / "set").mkdir(parents=True)
        soundfile.write(tmp_path / f"musan/{part}/set/{part}-0.wav", torch.randn(20_000) / 9, 16_000)
    asr_command("prepare", "musan", tmp_path, tmp_path / "noise")
    settings = f"data.noise.dir={tmp_path / 'noise'}", "loss.consistency_weight=0.02", f"trainer.precision={precision}"
    asr_command(*train_arguments(data, tmp_path / "run", "trainer.max_steps=3", *settings))
    assert metrics(tmp_path / "run", "loss_consistency")[3] > 0


def test_average_is_the_mean_of_checkpoints_or_models(tmp_path, data, run, asr_command):
    asr_command(*train_arguments(data, tmp_path / "run", *EVERY_STEP, "trainer.max_steps=10", "optim.average=0.35"))
    asr_command("average", tmp_path / "run", tmp_path / "last/model", "--last", "4")
    torch.testing.assert_close(final_weights(tmp_path / "last"), final_weights(tmp_path / "run"))
    first = tmp_path / "run/checkpoints/step-000000001.ckpt"
    asr_command("average", first, tmp_path / "run/model", tmp_path / "pair/model")
    expected = {
        name: (value + final_weights(tmp_path / "run")[name]) / 2
        for name, value in torch.load(first)["weights"].items()
    }
    torch.testing.assert_close(final_weights(tmp_path / "pair"), expected)
    assert "another tokenizer or architecture" in asr_command("average", first, run, tmp_path / "x", status=1).err
    assert "new or empty folder" in asr_command("average", first, run / "model", status=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "steps"), [("check_val_every_n_epoch=2", [6, 11]), ("val_check_interval=4", [4, 8, 11])]
)
def test_dev_wer_keeps_its_schedule_across_launches(tmp_path, data, asr_command, setting, steps):
    short = "trainer.limit_train_batches=3", "trainer.max_steps=11"
    for launch in range(2):
        if launch:
            rewind(tmp_path, 3)
        asr_command(*train_arguments(data, tmp_path, *EVERY_STEP, *short, f"trainer.{setting}"))
        assert list(metrics(tmp_path, "dev_wer")) == steps

import pytest

from asr import InputError
from asr.settings.sweep import expand_sweep


def test_every_combination_gets_a_folder_named_after_its_values():
    fixed = "data.dir=my data/é", "data.speeds=[0.9,1.1]"
    runs = expand_sweep([*fixed, "run.dir=a,b", "model/joint=relu,tanh", "seed=range(2)"])
    assert runs[1] == [*fixed, "model/joint=relu", "seed=1", "run.dir=a,b/model-joint-relu_seed-1"]
    assert len({run[-1] for run in runs}) == 4


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["seed=0,1"], "needs run.dir"),
        (["run.dir=a", "seed=range(1000000000)"], "at most 1,000 runs"),
        (["run.dir=a", "seed=1,1"], "would share"),
        (["run.dir=a", "seed=range(0)"], "no values"),
        (["run.dir=a", "optim.lr=interval(0,1)"], "cannot sweep"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        expand_sweep(overrides)


def test_a_wrong_value_in_the_last_run_stops_the_first(tmp_path, asr_command):
    printed = asr_command("train", "-m", "data.dir=a", f"run.dir={tmp_path}", "seed=0,-1", status=1).err
    assert "seed must be" in printed and "run 1 of" not in printed

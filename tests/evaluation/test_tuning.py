"""`asr decode --tune`."""

import json
from pathlib import Path
from unittest.mock import patch

from asr.evaluation.tuning import descend
from asr.models import Transducer

TOY = Path(__file__).parents[1] / "toys/rnnt"


def test_descent_finds_the_lowest_point_across_a_plateau_and_tries_nothing_twice():
    tried = []

    def cost(weights):
        tried.append((weights["a"], weights["b"]))
        return (weights["a"] != 3) + abs(weights["b"] - (1 if weights["a"] == 3 else 2)) / 2

    found = descend(cost, {"b": 2, "a": 0, "idle": 1}, {"a": range(5), "b": range(4), "idle": [1]})
    assert found == {"a": 3, "b": 1, "idle": 1} and len(set(tried)) == len(tried)


def test_weights_stay_where_the_data_cannot_tell():
    assert descend(lambda _: 7.0, {"a": 0.3}, {"a": [0, 0.3, 1]}) == {"a": 0.3}


def test_tuning_mends_a_bad_setting_and_encodes_each_clip_once(tmp_path, data, asr_command):
    (tmp_path / "text.txt").write_text("do re\nmi fa\n")
    asr_command("lm", tmp_path / "text.txt", tmp_path / "lm.arpa")
    command = "decode", TOY, data, "--splits", "test-other", "--out", tmp_path / "out"
    settings = "decoder=beam", f"decoder.lm={tmp_path / 'lm.arpa'}", "decoder.lm_weight=0.2"

    def decode(*more):
        with patch.object(Transducer, "encode", autospec=True, side_effect=Transducer.encode) as encode:
            printed = asr_command(*command, *settings, *more).err
        clips = sum(len(call.args[1]) for call in encode.call_args_list)
        return json.loads((tmp_path / "out/results.json").read_text())["splits"]["test-other"], clips, printed

    with patch.dict("asr.evaluation.tuning.CANDIDATES", length_bonus=(-90.0, 0.0)):
        tuned, clips, printed = decode("--tune", "dev-clean", "--tune-size", "4")
    assert tuned["tuned"] == {"split": "dev-clean", "size": 4, "weights": {"length_bonus": 0.0}}
    assert tuned["decoder"]["lm_weight"] == 0.2 and "100.00 % with decoder.length_bonus=-90" in printed
    assert clips == 4 + 5
    assert "add decoder=modified_beam" in asr_command(*command, "--tune", "dev-clean", status=1).err
    assert "goes with --tune" in asr_command(*command, "--tune-size", "4", status=1).err
    assert "dev-other" in asr_command(*command, *settings, "--tune", "dev-other", status=1).err

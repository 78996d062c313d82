"""How often a search waits for its device, counted on the stand-in."""

from unittest.mock import patch

import pytest
import torch
from fake_models import TDT, RandomModel, assert_same_results
from stand_in import DEVICE, standing_in

from asr.core.topology import Topology
from asr.decoding import Fusion, beam_search, graph, greedy_search, shortlist
from asr.models import LSTMPredictor, StatelessPredictor


def steps_and_waits(make_search, model):
    """The device's results must be those of the CPU."""
    utterances = [torch.randn(length, 8) for length in (12, 0, 5)]
    with standing_in() as record:
        moved = model.to(DEVICE)
        search, chunks = make_search(moved), [frames.to(DEVICE) for frames in utterances]
        record.clear()
        found = search.decode(chunks)
    assert_same_results(found, make_search(model).decode(utterances))
    return record.operators["tanh_"], record.waits.total()  # the joint's activation


@pytest.mark.parametrize("topology", [Topology(), TDT], ids=["rnnt", "tdt"])
def test_greedy_search_waits_once_in_sixteen_steps(topology):
    steps, waits = steps_and_waits(lambda model: greedy_search(model, 3), RandomModel(topology))
    assert 0 < 16 * waits <= steps


@pytest.mark.parametrize(("topology", "predictor"), [(Topology(), StatelessPredictor), (TDT, LSTMPredictor)])
def test_beam_search_waits_once_a_step_for_its_top_candidates_alone(topology, predictor):
    with patch.object(shortlist, "to_host", wraps=shortlist.to_host) as to_host:
        _, waits = steps_and_waits(lambda model: beam_search(model, 4, 2), RandomModel(topology, 300, predictor))
    assert 0 < waits == to_host.call_count
    assert max(sum(part.shape[1] for part in call.args) for call in to_host.call_args_list) <= 21


def test_subtracting_the_internal_lm_costs_no_further_wait():
    fusion, model = Fusion(ilm_weight=0.3), RandomModel(Topology(hat=True), 40)
    joint_calls, waits = steps_and_waits(lambda model: beam_search(model, 4, 2, fusion), model)
    assert 0 < 2 * waits == joint_calls


def test_calls_of_many_sizes_share_a_few_device_loops():
    search = graph.GraphGreedySearch(RandomModel(TDT), 1)
    with patch.object(graph, "DeviceLoop", wraps=graph.DeviceLoop) as made:
        for streams in (1, 3, 8, 9, 2, 16, 5):
            search.decode([torch.randn(streams + extra, 8) for extra in range(streams)])
    assert made.call_count == 2


@pytest.mark.parametrize("fault", ["none", "no capture", "a wrong replay"])
def test_a_graph_is_used_only_if_it_decides_as_the_plain_steps_do(monkeypatch, caplog, fault):
    replays = []

    def capture(work, device):
        if fault == "no capture":
            raise RuntimeError("operation not permitted when stream is capturing")
        return lambda: replays.append(work() if fault == "none" else None)

    monkeypatch.setattr(graph, "capture", capture)
    monkeypatch.setattr(graph, "has_graphs", lambda device: True)
    monkeypatch.setattr(graph.log, "handlers", [caplog.handler])
    model, utterances = RandomModel(TDT, predictor=LSTMPredictor), torch.randn(3, 20, 8)
    assert_same_results(graph.GraphGreedySearch(model).decode(utterances), greedy_search(model, 10).decode(utterances))
    assert (len(replays) > 1) == (fault == "none") == ("cannot use a CUDA graph" not in caplog.text)

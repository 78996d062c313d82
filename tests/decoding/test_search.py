import itertools
import math
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fake_models import TDT, RandomModel, ScriptedModel, every_topology, timed
from oracles import moves

from asr import InputError
from asr.core.topology import Topology
from asr.decoding import BeamSearch, CtcBeamSearch, CtcGreedySearch, GraphGreedySearch, GreedySearch, predictor_cache
from asr.losses import Objective, transducer_loss
from asr.models import LSTMPredictor, StatelessPredictor


def plain_greedy(model, frames, cap):
    labels, found, t, written = [], [], 0, 0
    while t < len(frames):
        options = list(moves(model.logits(frames[t], labels), model.topology))
        if model.topology.kind == "tdt" and 0 in model.topology.durations:  # a blank that would stay moves one frame
            node = model.logits(frames[t], labels)[model.vocab_size + 1 :].log_softmax(0)
            one = next(logp for label, step, logp in options if label is None and step == 1)
            options.append(
                (None, 1, one - node[model.topology.durations.index(1)] + node[model.topology.durations.index(0)])
            )
        label, step, _ = max(options, key=lambda option: option[2])
        if label is not None:
            step = step or int(written + 1 == cap)
            labels.append(label)
            found.append((label, t, t + max(step, 1)))
        t, written = t + step, 0 if step else written + 1
    return found


@every_topology
@pytest.mark.parametrize("predictor", [StatelessPredictor, LSTMPredictor])
@pytest.mark.parametrize("cap", [1, 3])
@pytest.mark.parametrize("kind", [GreedySearch, GraphGreedySearch])
def test_batched_greedy_equals_the_plain_loop(topology, predictor, cap, kind):
    model = RandomModel(topology, predictor=predictor)
    utterances = [torch.randn(length, 8) for length in (23, 0, 1, 40, 9)]
    found = [timed(results[0]) for results in kind(model, cap).decode(utterances)]
    assert found == [plain_greedy(model, frames, cap) for frames in utterances]
    assert sum(map(len, found)) > 5


def test_an_unbounded_modified_beam_gives_the_modified_transducer():
    model, frames = RandomModel(Topology(), 2), torch.randn(5, 8)
    (results,) = BeamSearch(model, 1000).decode([frames])
    assert len(results) == 2**6 - 1 and sum(math.exp(result.score) for result in results) == pytest.approx(1)
    for result in results:
        labels = torch.tensor([[token.label for token in result.tokens]], dtype=torch.int64)
        logits = model.join(frames[None, :, None], model.predictor(labels)[:, None])
        lengths = torch.tensor([5]), torch.tensor([labels.shape[1]])
        loss = transducer_loss(logits, labels, *lengths, Objective(Topology("modified")))
        assert result.score == pytest.approx(-loss.item(), abs=1e-4)


@every_topology
def test_an_unbounded_beam_sums_every_walk(topology):
    model, frames, cap, expected = RandomModel(topology, 2), torch.randn(3, 8), 2, defaultdict(float)

    def walk(t, labels, written, log_prob):
        if t >= len(frames):
            expected[labels] += math.exp(log_prob)
            return
        for label, step, logp in moves(model.logits(frames[t], labels), topology):
            step = step or int(written + 1 == cap)
            walk(t + step, labels if label is None else (*labels, label), 0 if step else written + 1, log_prob + logp)

    walk(0, (), 0, 0.0)
    (results,) = BeamSearch(model, 1000, cap).decode([frames])
    found = {tuple(token.label for token in result.tokens): math.exp(result.score) for result in results}
    assert found == pytest.approx(expected, rel=1e-3)


@every_topology
@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_narrow_beam_merges_before_it_prunes(topology, width):
    """The oracle expands every symbol of every hypothesis, with no shortlist."""
    model, frames, cap = RandomModel(topology, 7), torch.randn(25, 8) * 0.5, 2
    beam, written = {((), 0): 0.0}, 0
    while (t := min(frame for _, frame in beam)) < len(frames):
        grown = defaultdict(list)
        for (labels, frame), score in beam.items():
            if frame > t:
                grown[labels, frame].append(score)
                continue
            for label, step, logp in moves(model.logits(frames[t], labels), topology):
                after = labels if label is None else (*labels, label)
                grown[after, t + (step or int(written + 1 == cap))].append(score + float(logp))
        merged = {key: float(torch.tensor(scores, dtype=torch.float64).logsumexp(0)) for key, scores in grown.items()}
        beam = dict(sorted(merged.items(), key=lambda item: -item[1])[:width])
        written = written + 1 if any(frame == t for _, frame in beam) else 0
    expected = defaultdict(float)
    for (labels, _), score in beam.items():
        expected[labels] += math.exp(score)
    (results,) = BeamSearch(model, width, cap).decode([frames])
    found = {tuple(token.label for token in result.tokens): math.exp(result.score) for result in results}
    assert found == pytest.approx(expected, rel=1e-3, abs=0)


@every_topology
@pytest.mark.parametrize("kind", [GreedySearch, GraphGreedySearch, BeamSearch])
@pytest.mark.parametrize("predictor", [StatelessPredictor, LSTMPredictor])
def test_chunked_and_batched_search_equals_whole_and_alone(topology, kind, predictor, monkeypatch):
    model = RandomModel(topology, predictor=predictor)
    utterances = [torch.randn(length, 8) for length in (30, 17, 4)]
    alone = [kind(model).decode([frames])[0] for frames in utterances]
    monkeypatch.setattr(predictor_cache, "CAPACITY", 3)
    search = kind(model)
    streams = [search.start() for _ in utterances]
    for start, end in itertools.pairwise([0, 1, 1, 2, 7, 8, 20, 30]):
        search.advance(streams, [frames[start:end] for frames in utterances])
    for stream, expected in zip(streams, alone, strict=True):
        results = search.results(stream)
        assert [timed(result) for result in results] == [timed(result) for result in expected]
        assert [result.score for result in results] == pytest.approx([result.score for result in expected], abs=1e-3)


@pytest.mark.parametrize("kind", [GreedySearch, GraphGreedySearch, BeamSearch])
def test_threads_that_share_a_search_get_what_one_thread_gets(kind, monkeypatch):
    monkeypatch.setattr(predictor_cache, "CAPACITY", 3)
    model, utterances = RandomModel(TDT, predictor=LSTMPredictor), torch.randn(8, 20, 8)
    expected = [timed(results[0]) for results in kind(model).decode(utterances)]
    search, join = kind(model), model.join
    model.join = lambda *pair: time.sleep(1e-5) or join(*pair)  # so that the threads take turns within a call
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda frames: timed(search.decode([frames])[0][0]), utterances))
    assert found == expected


def test_each_call_chooses_how_many_results_it_gets():
    search, frames = BeamSearch(RandomModel(Topology()), 4), torch.randn(9, 8)
    (whole,) = search.decode([frames])
    assert len(whole) == 4 and [*map(timed, search.decode([frames], nbest=2)[0])] == [*map(timed, whole[:2])]


def test_a_stateless_predictor_runs_once_for_each_context():
    model = RandomModel(Topology(), 2)
    results = BeamSearch(model, 8).decode([torch.randn(300, 8)] * 4)
    assert len(results[0][0].tokens) > 30
    assert model.predicted <= 1 + 2 * 9  # nine reachable states, each extended by two labels


@pytest.mark.parametrize("kind", [GreedySearch, BeamSearch])
def test_a_search_ends_even_if_every_duration_is_zero(kind):
    model = ScriptedModel(TDT)
    labels, blanks = kind(model, max_symbols=3).decode([model.frames(*[(0, 0)] * 4), model.frames(*[(2, 0)] * 4)])
    assert [token.start for token in labels[0].tokens] == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert blanks[0].tokens == ()


@pytest.mark.parametrize("kind", [GreedySearch, BeamSearch])
def test_the_cap_adds_nothing_to_a_jump(kind):
    model = ScriptedModel(TDT)
    (results,) = kind(model, max_symbols=1).decode([model.frames(*[(1, 2)] * 6)])
    assert [token.start for token in results[0].tokens] == [0, 2, 4]


def test_one_tdt_path_has_the_same_times_in_every_search():
    model = ScriptedModel(TDT)
    frames = model.frames((2, 2), (0, 1), (0, 3), (1, 1), (1, 1), (1, 1), (2, 1), (0, 2), (1, 1), (1, 3))
    for search in (GreedySearch(model), BeamSearch(model)):
        for batch in ([frames], [frames, model.frames(*[(0, 1)] * 30), frames[:3]]):
            assert timed(search.decode(batch)[0][0]) == [(0, 2, 5), (1, 5, 6), (0, 7, 9), (1, 9, 12)]


@pytest.mark.parametrize("options", [{"beam": 0}, {"beam": 10**6}, {"beam": 2.5}, {"max_symbols": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=f"decoder.{next(iter(options))} must be"):
        BeamSearch(RandomModel(TDT), **options)


def test_ctc_greedy_merges_repeats_and_drops_blanks_across_chunks():
    search, logits = CtcGreedySearch(RandomModel(Topology(), 2)), torch.eye(3)[[0, 0, 2, 0, 1, 1, 1, 2]]
    stream = search.start()
    for chunk in logits.split(5):
        search.advance([stream], [chunk])
    assert timed(search.results(stream)[0]) == [(0, 0, 1), (0, 3, 4), (1, 4, 5)]


def test_an_unbounded_ctc_prefix_beam_gives_ctc_probabilities():
    logits = torch.randn(5, 3)
    (results,) = CtcBeamSearch(RandomModel(Topology(), 2), 1000).decode([logits])
    assert sum(math.exp(result.score) for result in results) == pytest.approx(1)
    for result in results:
        labels = torch.tensor([token.label for token in result.tokens], dtype=torch.int64)
        loss = torch.nn.functional.ctc_loss(logits.log_softmax(1), labels, [5], [len(labels)], 2, "sum")
        assert result.score == pytest.approx(-loss.item(), abs=1e-4)

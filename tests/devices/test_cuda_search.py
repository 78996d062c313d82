"""Search on a real GPU: its graphs, its waits, and that it finds what the CPU finds."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from fake_models import TDT, RandomModel, assert_same_results, every_topology
from places import needs_gpus
from tones import speak

import asr
from asr.core.devices import TRITON
from asr.decoding import beam_search, graph, greedy_search
from asr.inference.alignment import align
from asr.models import LSTMPredictor, StatelessPredictor, TransformerPredictor

pytestmark = needs_gpus(1)

SEARCHES = {"greedy": lambda model: greedy_search(model, 3), "beam": lambda model: beam_search(model, 4, 3)}
every_search = pytest.mark.parametrize("make_search", SEARCHES.values(), ids=SEARCHES)


@pytest.fixture(autouse=True)
def whole_float32(monkeypatch):
    """cuDNN's LSTM would round to TF32, which turns the near ties of random weights."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def complaints():
    with patch.object(graph.log, "warning") as warning:
        yield warning.call_args_list


def utterances_of(*lengths):
    return [torch.randn(length, 8) for length in lengths]


def on_gpu(utterances):
    return [frames.cuda() for frames in utterances]


@every_search
@every_topology
@pytest.mark.parametrize("predictor", [StatelessPredictor, LSTMPredictor, TransformerPredictor])
def test_a_gpu_finds_what_the_cpu_finds_whole_and_by_the_chunk(make_search, topology, predictor, complaints):
    model, utterances = RandomModel(topology, 9, predictor), utterances_of(23, 0, 1, 40, 9)
    expected, search = make_search(model).decode(utterances), make_search(model.to("cuda"))
    assert_same_results(search.decode(on_gpu(utterances)), expected)
    streams = [search.start() for _ in utterances]
    for start, end in itertools.pairwise([0, 1, 7, 8, 40]):
        search.advance(streams, [frames[start:end] for frames in on_gpu(utterances)])
    assert_same_results([search.results(stream) for stream in streams], expected)
    assert not complaints


def test_graphs_are_kept_between_calls(complaints):
    model = RandomModel(TDT, predictor=LSTMPredictor)
    search = greedy_search(model.to("cuda"), 3)
    with patch.object(graph, "capture", wraps=graph.capture) as capture:
        for lengths in ([5], [30, 2, 9], [300] * 8, [7] * 9, [50, 50], [20] * 16):
            utterances = utterances_of(*lengths)
            assert_same_results(search.decode(on_gpu(utterances)), greedy_search(model, 3).decode(utterances))
    assert capture.call_count == 3 and not complaints  # for 8 streams, for 8 long ones, and for 16


@pytest.mark.parametrize(("name", "steps_per_wait"), [("greedy", 16), ("beam", 1)])
def test_cuda_itself_counts_few_waits(name, steps_per_wait):
    model, utterances = RandomModel(TDT, predictor=LSTMPredictor).to("cuda"), on_gpu(utterances_of(90, 40))
    with patch.object(graph, "has_graphs", return_value=False), patch.object(model, "join", wraps=model.join) as join:
        SEARCHES[name](model).decode(utterances)
    search = SEARCHES[name](model)
    search.decode(utterances)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            search.decode(utterances)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = sum("called a synchronizing" in str(warning.message) for warning in caught)
    assert 0 < waits * steps_per_wait <= join.call_count


@every_search
def test_threads_share_a_search_while_it_captures(make_search, complaints):
    model = RandomModel(TDT, predictor=LSTMPredictor)
    batches = [utterances_of(*[20] * streams) for streams in (1, 9, 3, 17, 2, 9)]
    search = make_search(model.to("cuda"))
    with ThreadPoolExecutor(4) as threads:
        for found, batch in zip(threads.map(lambda b: search.decode(on_gpu(b)), batches), batches, strict=True):
            assert_same_results(found, make_search(model).decode(batch))
    assert not complaints


@needs_gpus(2)
def test_graphs_and_kernels_run_on_the_second_gpu(complaints):
    for device in ("cuda:0", "cuda:1"):
        recognizer = asr.load(Path(__file__).parents[1] / "toys/rnnt", ["decoder=graph_greedy"], device)
        assert recognizer.transcribe(speak("DO RE FA"))[0].text == "DO RE FA"
        assert len(align(recognizer, speak("DO RE FA"), "DO RE FA").transcript.words) == 3
    assert not TRITON.failed and not complaints

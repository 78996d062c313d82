"""CUDA acts on the current device, whichever the tensors are on. test_cuda_search.py tries a real second GPU."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from asr.core.devices import has_bfloat16
from asr.decoding import graph

SECOND = torch.device("cuda", 1)


def test_graphs_and_questions_go_to_the_device_of_the_model(monkeypatch):
    current, calls = [torch.device("cuda", 0)], []

    @contextmanager
    def device(chosen):
        current.append(chosen)
        yield
        current.pop()

    @contextmanager
    def capture(_, stream=None, **options):
        calls.append(("stream", stream))
        yield

    def note(name):
        return lambda **_: calls.append((name, current[-1]))

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", lambda chosen=None: chosen or current[-1])
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=note("replay")))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", note("bfloat16"))
    graph.capture(note("capture"), SECOND)()
    has_bfloat16(SECOND)
    assert calls == [(name, SECOND) for name in ("stream", "capture", "replay", "bfloat16")]

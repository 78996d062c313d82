"""Greedy search as one step of fixed shapes that never reads a value on the host, which CUDA replays as a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from asr.core.records import Hypothesis, Scores, Token
from asr.decoding.predictor_cache import Predictions, PredictorTable
from asr.decoding.search import MAX_SYMBOLS_LIMIT, Search, SearchModel, check_range

STEPS_PER_CHECK = 16  # the host asks only this often whether every stream has ended


@dataclass(slots=True)
class GraphStream:
    predictions: Predictions
    tokens: list[Token] = field(default_factory=list)
    score: float = 0.0
    received: int = 0
    ahead: int = 0  # frames that its last jump went past those


class GraphGreedySearch(Search[GraphStream]):
    def __init__(self, model: SearchModel, max_symbols: int = 10) -> None:
        self.model, self.first = model, PredictorTable(model).start
        self.max_symbols = check_range("max_symbols", max_symbols, MAX_SYMBOLS_LIMIT)

    def start(self, fusion: object = None) -> GraphStream:
        return GraphStream(self.first)

    def results(self, stream: GraphStream) -> list[Hypothesis]:
        return [Hypothesis(tuple(stream.tokens), Scores(stream.score))]

    @torch.inference_mode()
    def advance(self, streams: Sequence[GraphStream], chunks: Sequence[Tensor]) -> None:
        model, topology, blank = self.model, self.model.topology, self.model.vocab_size
        frames = torch.cat([*chunks, chunks[0].new_zeros(1, chunks[0].shape[1])])  # a row for streams that have ended
        lengths, frame, blank_steps, added_steps = (
            torch.tensor(values, device=model.device)
            for values in ([*map(len, chunks)], [s.ahead for s in streams], topology.blank_steps, topology.added_steps)
        )
        origin, written = lengths.cumsum(0) - lengths, torch.zeros_like(frame)
        held = [torch.cat(parts) for parts in zip(*(stream.predictions for stream in streams), strict=True)]
        report = frames.new_zeros(5, len(streams), dtype=torch.float64)

        def step() -> None:
            active = frame < lengths
            symbols, durations = topology.log_probs(model.join(frames[origin + frame.minimum(lengths)], held[0]))
            log_prob, symbol = symbols.max(1)
            extra, duration = (torch.zeros_like(log_prob[:, None]) if durations is None else durations).max(1)
            wrote, added = active & (symbol < blank), added_steps[duration]
            after_label = (added + topology.label_step).maximum((written + 1 >= self.max_symbols).long())
            after_blank = (added + blank_steps[(symbol - blank).clamp(min=0)]).clamp(min=1)
            moved = torch.where(wrote, after_label, after_blank) * active
            row = (
                torch.where(wrote, symbol, -1),
                frame,
                frame + moved.clamp(min=1),
                log_prob,
                (log_prob + extra) * active,
            )
            report.copy_(torch.stack([part.double() for part in row]))
            output, state = model.predict(symbol.clamp(max=blank), tuple(held[1:]))
            for old, new in zip(held, (output, *state), strict=True):
                old.copy_(torch.where(wrote.view(-1, *[1] * (old.ndim - 1)), new, old))
            written.copy_((written + 1) * (moved == 0))
            frame.add_(moved)

        step()  # outside the graph, so that CUDA's libraries have set themselves up
        reports, replay = [report.clone()], _captured(step, frames.device) if frames.is_cuda else step
        while (frame < lengths).any():
            for _ in range(STEPS_PER_CHECK):
                replay()
                reports.append(report.clone())
        ends = zip(torch.stack(reports).permute(2, 0, 1).tolist(), (frame - lengths).tolist(), strict=True)
        for index, (stream, (steps, ahead)) in enumerate(zip(streams, ends, strict=True)):
            first = stream.received
            stream.tokens += [Token(int(y), first + int(a), first + int(b), p) for y, a, b, p, _ in steps if y >= 0]
            stream.score += sum(gain for *_, gain in steps)
            stream.predictions = tuple(part[index : index + 1] for part in held)
            stream.received, stream.ahead = first + len(chunks[index]), ahead


def _captured(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """PyTorch captures on a stream of the first device that it ever used, unless it is given one."""
    graph = torch.cuda.CUDAGraph()
    # A loader's thread may pin memory meanwhile, which would spoil a capture that watched all threads.
    options: dict[str, Any] = {"stream": torch.cuda.Stream(device), "capture_error_mode": "thread_local"}
    with torch.cuda.device(device), torch.cuda.graph(graph, **options):
        step()

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return replay

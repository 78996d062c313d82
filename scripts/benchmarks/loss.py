"""Losses, forward and backward, with the joint's output layer and the trivial joiner's projections included."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
import torchaudio
from torch import Tensor

from asr.accelerate.cpu_training import linear
from asr.core.devices import has_bfloat16
from asr.core.matmul import fast_linear
from asr.losses import Objective, OutputLayer, Topology, fused_loss, pruned_loss, rnnt_loss
from benchmarks.loss_peers import BAND, LM_SMOOTHING, TRIVIAL_WEIGHT, PrunedStep, dense_logits, pruned_peer
from benchmarks.measure import CHARACTERS_PER_SECOND, Bench, Clip, Row, Work

WIDTH, FRAME_RATE = 512, 25
RNNT = Objective(fastemit_lambda=0.005)
TDT = Objective(Topology("tdt", (0, 1, 2, 3, 4)), sigma=0.02)
GRID = list(itertools.product((500, 1024, 8192), (1, 8, 30), ("random", "trained-like")))


class Problem:
    """A batch and a joint. Trained-like weights plant an alignment that the joint and trivial joiner both favour."""

    def __init__(self, clips: list[Clip], pieces: int, weights: str, device: torch.device) -> None:
        torch.manual_seed(0)
        self.frames = torch.tensor([math.ceil(clip.seconds * FRAME_RATE) for clip in clips])
        self.labels = torch.tensor([clip.labels(pieces) for clip in clips])
        targets = torch.randint(pieces - 1, (len(clips), int(self.labels.max())))
        encoder, predictor = (torch.randn(len(clips), int(n.max()), WIDTH) for n in (self.frames, self.labels + 1))
        layers = [torch.nn.Linear(WIDTH, size).requires_grad_(False) for size in (pieces, 5, pieces, pieces)]
        if weights == "trained-like":
            encoder, predictor = self._plant(targets, encoder, predictor, layers)
        joint, durations, am, lm = ([x.to(device).requires_grad_() for x in layer.parameters()] for layer in layers)
        self.encoder, self.predictor = encoder.to(device).requires_grad_(), predictor.to(device).requires_grad_()
        self.output, self.am, self.lm = OutputLayer(joint[0], joint[1], "relu"), am, lm
        weight, bias = (torch.cat(pair).detach().requires_grad_() for pair in zip(joint, durations, strict=True))
        self.tdt_output = OutputLayer(weight, bias, "relu")
        self.leaves = [self.encoder, self.predictor, *joint, weight, bias, *am, *lm]
        self.device, self.pieces, self.batch = device, pieces, (targets.to(device), self.frames, self.labels)
        self.nodes = int((self.frames * (self.labels + 1)).sum())
        self.logit_bytes = 4 * len(clips) * encoder.shape[1] * predictor.shape[1] * pieces

    def _plant(
        self, targets: Tensor, encoder: Tensor, predictor: Tensor, layers: list[torch.nn.Linear]
    ) -> tuple[Tensor, Tensor]:
        """Each label has a code. Its frames and the position before it each carry part, and together pass the blank."""
        codes = torch.randn(len(layers[0].weight), WIDTH).sign()
        codes -= codes.mean(1, keepdim=True)
        codes[-1] = 0
        encoder, predictor = encoder * 0.3, predictor * 0.3
        for row, (frames, labels) in enumerate(zip(self.frames.tolist(), self.labels.tolist(), strict=True)):
            spoken = (torch.arange(labels) + torch.rand(labels)) * (frames - 1) / labels
            nearness = (-((torch.arange(frames)[:, None] - spoken) ** 2) / 2).exp()
            encoder[row, :frames] += nearness @ codes[targets[row, :labels]]
            predictor[row, :labels] += 0.5 * codes[targets[row, :labels]]
        for layer, gain in ((layers[0], 24), (layers[2], 12), (layers[3], 12)):
            layer.weight.copy_(codes * gain / WIDTH)
            layer.bias.zero_()
        layers[0].bias[-1], layers[3].bias[-1] = 14, 14
        return encoder, predictor

    def work(self, loss: Callable[[], Tensor], bfloat16: bool = False) -> Work:
        def forward_backward() -> None:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
                value = loss()
            torch.autograd.grad(value, self.leaves, allow_unused=True)

        return forward_backward

    def pruned(self, objective: Objective) -> Tensor:
        output = self.tdt_output if objective.topology.durations else self.output
        am, lm = linear(self.encoder, self.am[0], self.am[1]), linear(self.predictor, self.lm[0], self.lm[1])
        options = {"reduction": "sum", "band_width": BAND, "lm_smoothing": LM_SMOOTHING}
        result = pruned_loss(self.encoder, self.predictor, output, am, lm, *self.batch, objective, **options)  # type: ignore[arg-type]
        return result.pruned + TRIVIAL_WEIGHT * result.trivial

    def peer_pruned(self, step: PrunedStep) -> Tensor:
        am, lm = (
            torch.nn.functional.linear(self.encoder, *self.am),
            torch.nn.functional.linear(self.predictor, *self.lm),
        )
        return step(self.encoder, self.predictor, self.output, am, lm, *self.batch)

    def exact(self) -> Tensor:
        return fused_loss(self.encoder, self.predictor, self.output, *self.batch, reduction="sum")

    def logits(self) -> Tensor:
        return dense_logits(self.encoder[:, :, None] + self.predictor[:, None], self.output)

    def torchaudio_loss(self, logits: Tensor) -> Tensor:
        return torchaudio.functional.rnnt_loss(logits, *(x.to(self.device).int() for x in self.batch), reduction="sum")


def run(bench: Bench) -> Iterator[Row]:
    for suite in (pruned_rows, exact_rows, drop_in_rows, tdt_rows, length_rows):
        yield from suite(bench)


def pruned_rows(bench: Bench) -> Iterator[Row]:
    name, step = pruned_peer(bench.device)
    extras = ["bucketed", *["bfloat16"] * has_bfloat16(bench.device)]
    cases = [(*case, "") for case in GRID] + [(500, 30, w, x) for x in extras for w in ("random", "trained-like")]
    for pieces, batch, weights, extra in cases:
        case = f"pruned RNN-T, {pieces} pieces, {weights}" + (f", {extra}" if extra else "")
        if bench.wants(case, batch):
            p, half = (
                Problem(bench.clips(batch, extra == "bucketed"), pieces, weights, bench.device),
                extra == "bfloat16",
            )
            ours, theirs = p.work(partial(p.pruned, RNNT), half), p.work(partial(p.peer_pruned, step), half)
            with torch.no_grad():  # the two must be computing the same thing
                loss, peer_loss = float(p.pruned(RNNT)), float(p.peer_pruned(step)) if pieces == 500 else None
            assert peer_loss is None or math.isclose(loss, peer_loss, rel_tol=0.01), (loss, peer_loss)
            rows = 3 * ((BAND + 1) * int(p.frames.sum()) + int(p.labels.sum()))
            limit = rows * product_seconds(bench, pieces, half)
            yield bench.compare(case, batch, name, ours, theirs) | {
                "limit_s": limit,
                "nats_per_label": loss / int(p.labels.sum()),
            }


def exact_rows(bench: Bench) -> Iterator[Row]:
    for pieces, batch, weights in GRID:
        if bench.wants(case := f"exact RNN-T, {pieces} pieces, {weights}", batch):
            p = Problem(bench.clips(batch), pieces, weights, bench.device)
            if _torchaudio_fits(bench, p, 3 + 3 * WIDTH / pieces):
                theirs = p.work(lambda p=p: p.torchaudio_loss(p.logits()))  # type: ignore[misc]
                row = bench.compare(case, batch, "torchaudio", p.work(p.exact), theirs)
                yield row | {"limit_s": p.nodes * product_seconds(bench, pieces, False)}


def drop_in_rows(bench: Bench) -> Iterator[Row]:
    for pieces, batch, weights in GRID:
        if bench.wants(case := f"drop-in rnnt_loss, {pieces} pieces, {weights}", batch):
            p = Problem(bench.clips(batch), pieces, weights, bench.device)
            if _torchaudio_fits(bench, p, 4):
                with torch.no_grad():
                    logits = p.logits()
                p.leaves = [logits.requires_grad_()]
                ours = p.work(partial(rnnt_loss, logits, *p.batch, reduction="sum"))
                yield bench.compare(case, batch, "torchaudio", ours, p.work(partial(p.torchaudio_loss, logits)))
                del logits, ours, p


def tdt_rows(bench: Bench) -> Iterator[Row]:
    for pieces, batch, weights in GRID:
        if bench.wants(case := f"pruned TDT, {pieces} pieces, {weights}", batch):
            p = Problem(bench.clips(batch), pieces, weights, bench.device)
            yield bench.compare(case, batch, "our pruned RNN-T", *(p.work(partial(p.pruned, o)) for o in (TDT, RNNT)))


def length_rows(bench: Bench) -> Iterator[Row]:
    name, step = pruned_peer(bench.device)
    for seconds in (20, 200):
        if bench.wants(case := f"pruned RNN-T, 500 pieces, trained-like, {seconds} s clips", 8):
            p = Problem([Clip(seconds, round(seconds * CHARACTERS_PER_SECOND))] * 8, 500, "trained-like", bench.device)
            yield bench.compare(case, 8, name, p.work(partial(p.pruned, RNNT)), p.work(partial(p.peer_pruned, step)))


def _torchaudio_fits(bench: Bench, problem: Problem, copies: float) -> bool:
    """It needs `copies` of the logits, and its offsets are 32-bit."""
    return problem.logit_bytes * copies < 0.9 * bench.free_bytes() and problem.logit_bytes // 4 < 2**31


@cache
def product_seconds(bench: Bench, pieces: int, bfloat16: bool) -> float:
    """Seconds per row of the output layer's product alone, by the fastest route and at its best size."""
    dtype, best = torch.bfloat16 if bfloat16 else torch.float32, math.inf
    for rows in (512, 2048, 65_536 if bench.device.type == "cuda" else 1024):
        a, b = (torch.randn(n, WIDTH, dtype=dtype, device=bench.device) for n in (rows, pieces))
        best = min(best, *(bench.seconds(partial(fast_linear, a, b)) / rows for _ in range(40)))
    return best

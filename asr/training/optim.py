"""Muon with AdamW, or AdamW alone, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from asr.core.devices import has_bfloat16
from asr.core.ranks import rank_and_count
from asr.models import Transducer

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024
NEWTON_SCHULZ_STEPS = 5
CACHED_VALUES = 1 << 20  # in one batch of matrices on the CPU
ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one rate serves both (Liu et al. 2025)


@dataclass(frozen=True)
class Schedule:
    """Linear warm-up, a hold, then linear decay to 0. Both lengths are fractions of the run."""

    warmup: float
    decay: float

    def __call__(self, progress: float) -> float:
        rising = progress / self.warmup if self.warmup else 1.0
        falling = (1 - progress) / self.decay if self.decay else 1.0
        return max(min(rising, falling, 1.0), 0.0)


class MuonAdamW(torch.optim.Optimizer):
    """With `muon`, the hidden linear layers take orthogonalised momentum steps. All else takes AdamW's.

    `torch.optim.Muon` works one matrix at a time and always in bfloat16, which is very slow on a processor
    without it. Here matrices of one shape are a single batch, in the precision that the device is good at.

    A weight with a "gain" in its state takes steps that many times as large. While `skip` holds 1, a step changes
    nothing. It is a tensor on the device, which PyTorch's fused kernels read there.

    With `shared`, each rank orthogonalises only its share of the matrices, so all ranks must step together.
    """

    def __init__(
        self,
        network: Transducer,
        muon: bool,
        lr: float,
        weight_decay: float,
        betas: list[float],
        momentum: float = 0.95,
        shared: bool = False,
        further: Iterable[Tensor] = (),
    ) -> None:
        """The `further` weights are trained beside the network's."""
        self.matrices = _linear_weights(*network.hidden_modules()) if muon else set()
        in_blocks = self.matrices & _linear_weights(*network.encoder.repeated_blocks())
        trained = [weight for weight in (*network.parameters(), *further) if weight.requires_grad]
        groups: list[dict[str, Any]] = [  # a checkpoint knows each weight's moments by this order
            {"params": [weight for weight in trained if weight in in_blocks], "decays": True},
            {"params": [weight for weight in trained if weight not in in_blocks and weight.ndim > 1], "decays": True},
            {"params": [weight for weight in trained if weight.ndim <= 1], "decays": False},
        ]
        super().__init__(groups, {"lr": lr})
        self.weight_decay = weight_decay
        self.betas = betas
        self.momentum = momentum
        self.shared = shared
        self.skip: Tensor | None = None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for weight, state in self.state.items():
            if "step" in state:  # PyTorch leaves the counts on the host
                state["step"] = state["step"].to(weight.device)

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                alike = defaultdict(list)
                for weight in group["params"]:
                    if weight.grad is not None:
                        alike[weight in self.matrices, self.state[weight].get("gain", 1.0)].append(weight)
                for (is_matrix, gain), weights in alike.items():
                    update = self._muon if is_matrix else self._adamw
                    update(weights, lr=group["lr"] * gain, decay=self.weight_decay * group["decays"] / gain)
        return loss

    def _moments(self, weights: list[Tensor], name: str) -> list[Tensor]:
        moments = []
        for weight in weights:
            state = self.state[weight]
            if name not in state:
                state[name] = weight.new_zeros(() if name == "step" else weight.shape)
            moments.append(state[name])
        return moments

    def _adamw(self, weights: list[Any], lr: float, decay: float) -> None:
        adamw(
            weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=self._moments(weights, "exp_avg"),
            exp_avg_sqs=self._moments(weights, "exp_avg_sq"),
            max_exp_avg_sqs=[],
            state_steps=self._moments(weights, "step"),
            fused=True,
            found_inf=self.skip,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, weights: list[Any], lr: float, decay: float) -> None:
        dtype = torch.bfloat16 if has_bfloat16(weights[0].device) else torch.float32
        ranks = rank_and_count()[1] if self.shared else 1
        for batch in _batches_of_one_shape(weights, ranks):
            grads = [weight.grad for weight in batch]
            averages = self._moments(batch, "momentum")
            self._move(averages, grads, size=1 - self.momentum, shrink=1 - self.momentum)
            nesterov = torch.stack(torch._foreach_lerp(grads, averages, self.momentum))
            updates = torch.empty_like(nesterov)  # laid out as the weights are, since a fused kernel ignores strides
            is_shared = ranks > 1 and len(batch) > 1
            updates.copy_((_orthogonalise_together if is_shared else orthogonalise)(nesterov.to(dtype)))
            size = lr * ADAMW_UPDATE_RMS * max(batch[0].shape) ** 0.5
            self._move(batch, list(updates.unbind()), size=-size, shrink=lr * decay)

    def _move(self, tensors: list[Tensor], directions: list[Tensor], size: float, shrink: float) -> None:
        """Each tensor becomes ``(1 - shrink) * tensor + size * direction``, unless the step is skipped."""
        if size:
            sgd(
                tensors,
                directions,
                [None] * len(tensors),
                fused=True,
                found_inf=self.skip,
                lr=abs(size),
                maximize=size > 0,
                weight_decay=shrink / abs(size),
                momentum=0.0,
                dampening=0.0,
                nesterov=False,
            )


def _linear_weights(*modules: nn.Module) -> set[Tensor]:
    return {layer.weight for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)}


def _batches_of_one_shape(weights: list[Tensor], ranks: int) -> Iterator[list[Any]]:
    by_shape = defaultdict(list)
    for weight in weights:
        by_shape[weight.shape].append(weight)
    for shape, alike in by_shape.items():
        size = ranks * max(CACHED_VALUES // shape.numel(), 1) if alike[0].is_cpu else len(alike)
        for first in range(0, len(alike), size):
            yield alike[first : first + size]


def _orthogonalise_together(matrices: Tensor) -> Tensor:
    """`orthogonalise` on `matrices` that every rank holds. Each rank does its share and gets all the results."""
    rank, ranks = rank_and_count()
    size = -(-len(matrices) // ranks)
    own = matrices[rank * size : (rank + 1) * size]
    shares = matrices.new_zeros(ranks, size, *matrices.shape[1:])
    shares[rank, : len(own)] = orthogonalise(own)
    dist.all_gather(list(shares.unbind()), shares[rank].clone())
    return shares.flatten(0, 1)[: len(matrices)]


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of `matrices` [n, rows, columns] towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-20)
    if x.dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1]:
        return _all_steps(x @ x.mT) @ x
    for _ in range(NEWTON_SCHULZ_STEPS):
        x = _step(x, _polynomial(x @ x.mT))
    return x


def _polynomial(gram: Tensor) -> Tensor:
    _, b, c = NEWTON_SCHULZ
    return torch.baddbmm(gram, gram, gram, beta=b, alpha=c)


def _step(x: Tensor, polynomial: Tensor) -> Tensor:
    a, _, _ = NEWTON_SCHULZ
    return torch.baddbmm(x, polynomial, x, beta=a)


def _all_steps(gram: Tensor) -> Tensor:
    """What the steps together multiply a wide x by, from the small ``x @ x.mT`` alone. It needs float32."""
    polynomial = _polynomial(gram)
    product = polynomial + NEWTON_SCHULZ[0] * torch.eye(gram.shape[1], device=gram.device)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = _step(_step(gram, polynomial).mT, polynomial)
        polynomial = _polynomial(gram)
        product = _step(product, polynomial)
    return product

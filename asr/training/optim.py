"""Muon with AdamW, or AdamW alone, and the learning-rate schedule."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from asr.core.devices import has_bfloat16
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

    A weight with a "gain" in its state takes steps that many times as large.
    """

    def __init__(
        self,
        network: Transducer,
        muon: bool,
        lr: float,
        weight_decay: float,
        betas: list[float],
        momentum: float = 0.95,
    ) -> None:
        self.matrices = _linear_weights(*network.hidden_modules()) if muon else set()
        blocks = self.matrices & _linear_weights(network.encoder.blocks)
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [  # a checkpoint knows each weight's moments by this order
            {"params": [p for p in trained if p in blocks], "decays": True},
            {"params": [p for p in trained if p not in blocks and p.ndim > 1], "decays": True},
            {"params": [p for p in trained if p.ndim <= 1], "decays": False},
        ]
        super().__init__(groups, {"lr": lr})
        self.weight_decay, self.betas, self.momentum = weight_decay, betas, momentum

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                alike = defaultdict(list)
                for parameter in (p for p in group["params"] if p.grad is not None):
                    alike[parameter in self.matrices, self.state[parameter].get("gain", 1.0)].append(parameter)
                for (muon, gain), parameters in alike.items():
                    update = self._muon if muon else self._adamw
                    update(parameters, group["lr"] * gain, self.weight_decay * group["decays"] / gain)
        return loss

    def _moments(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = parameter.new_zeros(() if name == "step" else parameter.shape)
        return [self.state[parameter][name] for parameter in parameters]

    def _adamw(self, parameters: list[Any], lr: float, decay: float) -> None:
        first, second, steps = (self._moments(parameters, name) for name in ("exp_avg", "exp_avg_sq", "step"))
        for parameter, step in zip(parameters, steps, strict=True):  # loading a state leaves the counts on the host
            self.state[parameter]["step"] = step.to(parameter.device)
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            first,
            second,
            [],
            self._moments(parameters, "step"),
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _muon(self, parameters: list[Any], lr: float, decay: float) -> None:
        dtype = torch.bfloat16 if has_bfloat16(parameters[0].device) else torch.float32
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        batches = []
        for shape, alike in by_shape.items():
            size = max(CACHED_VALUES // shape.numel(), 1) if alike[0].is_cpu else len(alike)
            batches += [(shape, alike[first : first + size]) for first in range(0, len(alike), size)]
        for shape, alike in batches:
            grads, buffers = [parameter.grad for parameter in alike], self._moments(alike, "momentum")
            torch._foreach_lerp_(buffers, grads, 1 - self.momentum)
            nesterov = torch.stack(torch._foreach_lerp(grads, buffers, self.momentum))
            updates = orthogonalise(nesterov.to(dtype)).to(nesterov.dtype, memory_format=torch.contiguous_format)
            torch._foreach_mul_(alike, 1 - lr * decay)
            torch._foreach_add_(alike, updates.unbind(), alpha=-lr * ADAMW_UPDATE_RMS * max(shape) ** 0.5)


def _linear_weights(*modules: nn.Module) -> set[Tensor]:
    return {layer.weight for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)}


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of `matrices` [n, rows, columns] towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-20)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

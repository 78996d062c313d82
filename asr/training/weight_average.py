"""The plain mean of the weights after each of a run's last steps. It becomes the finished model."""

import torch
from torch import Tensor, nn


class WeightAverage:
    def __init__(self, network: nn.Module, stored: dict[str, Tensor] | None) -> None:
        """`network` must be on its device. `stored` is a checkpoint's average, with or without frozen weights."""
        self.current = network.state_dict()  # these follow the network's own tensors
        self.frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
        self.weights = stored and {name: stored.get(name, w).to(w.device) for name, w in self.current.items()}
        self.moving = [name for name, w in self.current.items() if w.is_floating_point() and name not in self.frozen]

    def add(self, count: int) -> None:
        """Take in the network's present weights, as number `count` of those averaged."""
        if self.weights is None:
            self.weights = {name: w if name in self.frozen else w.clone() for name, w in self.current.items()}
        means = [self.weights[name] for name in self.moving]
        torch._foreach_lerp_(means, [self.current[name] for name in self.moving], 1 / count)

    def clear(self) -> None:
        self.weights = None

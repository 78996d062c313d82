"""LoRA (Hu et al. 2021): a frozen linear layer learns a change of low rank, which is added to its weight afterwards."""

from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.accelerate.cpu_training import linear

DOWN, UP, SCALE = "lora_down", "lora_up", "lora_scale"


class LoraLinear(nn.Linear):
    """Its weight is in effect ``weight + lora_scale * lora_up @ lora_down``.

    The scale is the typical length of the weight's rows, so that one learning rate suits weights of any size.
    It is not `Converted`, since it computes something else than its base, so the other converters leave it alone.
    """

    lora_down: nn.Parameter  # [rank, inputs]
    lora_up: nn.Parameter  # [outputs, rank]
    lora_scale: Tensor

    def forward(self, x: Tensor) -> Tensor:
        frozen = (linear if x.is_cpu else F.linear)(x, self.weight, self.bias)
        return frozen + F.linear(F.linear(x, self.lora_down) * self.lora_scale, self.lora_up)


def add_lora(modules: Iterable[nn.Module], rank: int) -> None:
    """Give each plain linear layer within `modules` a change to train, which starts at zero."""
    for layer in [layer for module in modules for layer in module.modules() if type(layer) is nn.Linear]:
        weight = layer.weight.detach()
        outputs, inputs = weight.shape
        row_length = weight.norm() / outputs**0.5
        layer.__class__ = LoraLinear
        layer.requires_grad_(False)
        layer.register_parameter(DOWN, nn.Parameter(torch.randn(rank, inputs).to(weight) / inputs**0.5))
        layer.register_parameter(UP, nn.Parameter(weight.new_zeros(outputs, rank)))
        layer.register_buffer(SCALE, torch.where(row_length > 0, row_length, 1.0))


def merge_lora(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of the plain network that computes the same. Those with no change are the same tensors."""
    merged = dict(weights)
    for layer in [name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)]:
        down, up, scale = (merged.pop(layer + part) for part in (DOWN, UP, SCALE))
        with torch.autocast(up.device.type, enabled=False):
            merged[layer + "weight"] = torch.addmm(merged[layer + "weight"], up * scale, down)
    return merged

"""What a device does fast: which precision to compute in, and which library multiplies matrices."""

import logging
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asr.core.errors import InputError

log = logging.getLogger(__name__)

Results = Sequence[Tensor]
KernelCheck = Callable[[torch.device], tuple[Results, Results]]  # a kernel's results, and those of its plain route

ARRANGE_AFTER = 12  # calls, by when keeping the arrangement would have paid for itself


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a GPU where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"unknown device '{name}'; use cpu, cuda or cuda:N") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device '{name}' is not available: this machine has {torch.cuda.device_count()} GPUs")
    return device


class TritonKernels:
    """Decides whether work goes to our Triton kernels, or takes its plain route.

    Triton builds a launcher with the machine's C compiler, and supports only some GPUs and systems. So each kernel
    first runs a small `check` against its plain route, once on each device. One failure rules Triton out there.
    """

    def __init__(self, device_type: str = "cuda") -> None:
        self.device_type = device_type
        self.passed: set[tuple[KernelCheck, torch.device]] = set()
        self.failed: set[torch.device] = set()

    def usable(self, device: torch.device, check: KernelCheck) -> bool:
        if device.type != self.device_type or device in self.failed:
            return False
        if (check, device) not in self.passed:
            try:
                found, expected = ([result.cpu() for result in side] for side in check(device))
                torch.testing.assert_close(found, expected, msg="its kernel gives a wrong result")
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a missing module or compiler, an old GPU and a wrong result share no base
                self._rule_out(device, error)
                return False
            self.passed.add((check, device))
        return True

    def _rule_out(self, device: torch.device, error: Exception) -> None:
        self.failed.add(device)
        if own_kernels := getattr(torch.backends, "python_native", None):  # newer PyTorch calls Triton by itself
            own_kernels.triton.enabled = False
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        log.warning("Triton cannot run on %s, so the same losses take a slower route: %s", device, cause)


TRITON = TritonKernels()


def block_size(size: int) -> int:
    """The lanes that a Triton kernel gets for `size` values. There are few sizes, since each is compiled anew."""
    return next((block for block in (32, 256, 1024) if size <= block), 1 << (size - 1).bit_length())


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products run in hardware. Emulated ones are many times slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def compute_dtype(like: Tensor) -> torch.dtype:
    """The type in which autocast would multiply `like`."""
    kind = like.device.type
    if torch.is_autocast_enabled(kind) and like.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return like.dtype


def sum_dtype(like: Tensor) -> torch.dtype:
    """float32 or better, for sums of probabilities and gradients."""
    return torch.promote_types(like.dtype, torch.float32)


def product_is_faster(rows: Tensor) -> bool:
    """Whether `product` leaves PyTorch's usual route for these rows.

    PyTorch hands float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which
    PyTorch also ships, is twice as fast there, once a product is large enough to repay setting it up.
    """
    return _ONEDNN and rows.is_cpu and rows.dtype == torch.float32 and rows.numel() >= 1 << 14


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``rows @ weight.T + bias`` outside autograd."""
    if product_is_faster(rows):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return F.linear(rows, weight, bias)


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b`` outside autograd. oneDNN copies its first operand into row order, so that is the narrower one."""
    if product_is_faster(a) and a.shape[1] > b.shape[1]:
        return product(b.T, a.T).T
    return product(a.T, b.T)


class FixedProduct:
    """``rows @ weight.T + bias`` for a weight that will not change, outside autograd.

    oneDNN rearranges a weight at every call, which for a few rows is most of the work. Keeping the result costs
    time and a second copy, so it is done only once the weight proves to be in repeated use.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.plain = weight.detach(), None if bias is None else bias.detach()
        self.arranged: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}
        self.calls = 0
        self.least_rows = (1 << 20) // weight.numel()  # a smaller product does not repay entering oneDNN

    def __call__(self, rows: Tensor) -> Tensor:
        if not _X86 or rows.numel() < self.least_rows * rows.shape[-1]:
            return F.linear(rows, *self.plain)
        dtype, self.calls = compute_dtype(rows), self.calls + 1
        if not (layer := self.arranged.get(dtype)):
            layer = self.plain[0].to(dtype), None if self.plain[1] is None else self.plain[1].to(dtype)
            if self.calls > ARRANGE_AFTER:
                layer = self.arranged[dtype] = torch.ops.mkldnn._reorder_linear_weight(layer[0], 256), layer[1]
        return torch.ops.mkldnn._linear_pointwise.default(rows.to(dtype), *layer, "none", [], "")


_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_ONEDNN = _X86 and torch.backends.cpu.get_cpu_capability() == "AVX512"

"""Which device to use, in which precision, and which of its fast routes work there."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from asr.core.errors import InputError

log = logging.getLogger(__name__)

Results = Sequence[Tensor]
KernelCheck = Callable[[torch.device], tuple[Results, Results]]  # a kernel's results, and those of its plain route


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a GPU where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"unknown device '{name}'; use cpu, cuda or cuda:N") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device '{name}' is not available: this machine has {torch.cuda.device_count()} GPUs")
    return device


class CheckedRoute:
    """Decides whether work goes to a GPU's fast kernels, or takes its plain route.

    Such kernels exist only for some GPUs, systems and versions of PyTorch. So each first runs a small `check` against
    its plain route, once on each device. One failure rules the route out there.
    """

    def __init__(self, name: str, tolerance: float | None = None) -> None:
        """`tolerance` is absolute and relative. By default it is PyTorch's for the results' type."""
        self.name = name
        self.tolerance = tolerance
        self.device_type = "cuda"
        self.passed: set[tuple[KernelCheck, torch.device]] = set()
        self.failed: set[torch.device] = set()

    def usable(self, device: torch.device, check: KernelCheck) -> bool:
        if device.type != self.device_type or device in self.failed:
            return False
        if (check, device) not in self.passed:
            try:
                found, expected = ([result.cpu() for result in side] for side in check(device))
                torch.testing.assert_close(
                    found, expected, atol=self.tolerance, rtol=self.tolerance, msg="its kernel gives a wrong result"
                )
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a missing module or compiler, an old GPU and a wrong result share no base
                self._rule_out(device, error)
                return False
            self.passed.add((check, device))
        return True

    def _rule_out(self, device: torch.device, error: Exception) -> None:
        self.failed.add(device)
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        log.warning("%s cannot run on %s, so the same work takes a slower route: %s", self.name, device, cause)


class _Triton(CheckedRoute):
    """Triton builds a launcher with the machine's C compiler, which a machine may lack."""

    def _rule_out(self, device: torch.device, error: Exception) -> None:
        super()._rule_out(device, error)
        if own_kernels := getattr(torch.backends, "python_native", None):  # newer PyTorch calls Triton by itself
            own_kernels.triton.enabled = False


TRITON = _Triton("Triton")


def next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def block_size(size: int) -> int:
    """The lanes that a Triton kernel gets for `size` values. There are few sizes, since each is compiled anew."""
    return next((block for block in (32, 256, 1024) if size <= block), next_power_of_two(size))


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products run in hardware. Emulated ones are many times slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and has_instructions()


def has_int8(device: torch.device) -> bool:
    """Whether there are fast integer products: on x86 processors, through a private operator of PyTorch's."""
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and has_vectors and hasattr(torch.ops.onednn, "qlinear_pointwise")


def compute_dtype(like: Tensor) -> torch.dtype:
    """The type in which autocast would multiply `like`."""
    kind = like.device.type
    if torch.is_autocast_enabled(kind) and like.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return like.dtype


def sum_dtype(like: Tensor) -> torch.dtype:
    """float32 or better, for sums of probabilities and gradients."""
    return torch.promote_types(like.dtype, torch.float32)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host's `tensor` to `device` without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)

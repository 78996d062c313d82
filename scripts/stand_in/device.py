"""The stand-in's tensors, and the rules of CUDA that its operators keep."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten

# Autograd needs no driver for this type. The index keeps it apart from the real meta device, on which models are built.
DEVICE, HOST = torch.device("meta", 1), torch.device("cpu")

COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # these take indices from the host
# The host needs a value, or the size of a result.
READS = {aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select, aten._unique2}
BLOCKING_UPLOADS = {aten._ctc_loss, aten._ctc_loss_backward}  # of the lengths
NO_DETERMINISTIC_KERNEL = {aten._ctc_loss_backward}
NO_LAUNCH = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided, aten._unsafe_view}


class WrongDeviceError(RuntimeError):
    pass


@dataclass
class Record:
    """What has run on the device, by name. Views and allocations launch nothing, and are left out."""

    operators: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)

    def clear(self) -> None:
        self.operators.clear()
        self.waits.clear()


RECORD = Record()


class DeviceTensor(Tensor):
    held: Tensor  # the values, on the host
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, held: Tensor) -> "DeviceTensor":
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor: Any = Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)  # type: ignore[arg-type]
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return run_operator(func, args, kwargs or {})

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise WrongDeviceError("NumPy cannot read a tensor on the device; copy it to the host first")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __format__(self, style: str) -> str:
        return format(self.detach().cpu(), style)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"DeviceTensor({self.held})"


def on_host(value: Any) -> Any:
    """The values behind a tensor of the device, with no copy and no record. All else stays as it is."""
    return value.held if isinstance(value, DeviceTensor) else value


def run_operator(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Check the devices of an operator's arguments, record it, and compute it on the host."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    destination = kwargs.get("device")
    if destination != DEVICE and not any(isinstance(tensor, DeviceTensor) for tensor in tensors):
        return func(*args, **kwargs)
    if (parts := _decomposed(func, args, kwargs)) is not NotImplemented:
        return parts
    _check_devices(func, args, tensors)
    _record(func, args, kwargs)
    host_kwargs = tree_map(on_host, kwargs) | ({"device": HOST} if destination else {})
    result = func(*tree_map(on_host, args), **host_kwargs)
    if destination == HOST:
        return result
    if func._schema.is_mutable and func._schema.returns and func._schema.returns[0].alias_info:
        return _changed_in_place(func, args, kwargs)
    is_normal_view = func.is_view and not args[0].is_inference()  # such a view is no inference tensor, in any mode
    with torch.inference_mode(torch.is_inference_mode_enabled() and not is_normal_view):
        result = tree_map(lambda leaf: DeviceTensor(leaf) if isinstance(leaf, Tensor) else leaf, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if func.is_view else result


def _decomposed(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In inference mode, operators such as `to` and `linear` arrive whole, and not as their parts.

    `func.decompose` would prefer PyTorch's Python versions, which a GPU never runs, and whose LSTM differs.
    """
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if func.namespace != "aten" or not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), composite):
        return NotImplemented
    with Factories():
        return func._op_dk(composite, *args, **kwargs)


def _changed_in_place(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    changed = kwargs.get("out", args[0])
    if torch.Tag.inplace_view in func.tags:  # the wrapper's shape must follow
        held = changed.held
        with _disable_current_modes(), torch._C._DisableTorchDispatch(), torch.no_grad():
            changed.as_strided_(held.shape, held.stride(), held.storage_offset())
    return changed


def _check_devices(func: Any, args: tuple[Any, ...], tensors: list[Tensor]) -> None:
    """Only copies, indices, CTC's lengths and single numbers may come from the host."""
    operator = func.overloadpacket
    if operator in NO_DETERMINISTIC_KERNEL and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{func} has no deterministic implementation on a GPU")
    if operator in COPIES or operator is aten._has_compatible_shallow_copy_type:
        return
    if operator in INDEXING:
        tensors = [args[0], *args[2:3]]
    elif operator in BLOCKING_UPLOADS:
        tensors = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.ndim > 1]
    writes_to_host = func._schema.is_mutable and isinstance(args[0], Tensor) and args[0].is_cpu
    strays = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor) and tensor.ndim]
    if strays or writes_to_host:
        shapes = [f"{list(tensor.shape)} on {'the host' if tensor.is_cpu else 'the device'}" for tensor in tensors]
        raise WrongDeviceError(f"{func} got tensors on two devices: {', '.join(shapes)}")


def _record(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    operator = func.overloadpacket
    if not (func.is_view or operator in NO_LAUNCH):
        RECORD.operators[operator.__name__] += 1
    if operator in COPIES:
        source, destination = (args[1], args[0].device) if operator is aten.copy_ else (args[0], kwargs.get("device"))
        non_blocking = kwargs.get("non_blocking") or any(args[2:3])
        waits = destination not in (None, source.device) and (destination == HOST or not non_blocking)
    elif operator in INDEXING:  # a mask's size must be read, and indices from the host are copied
        waits = any(index is not None and (index.dtype == torch.bool or index.is_cpu) for index in args[1])
    elif operator is aten.repeat_interleave:
        waits = kwargs.get("output_size") is None
    else:
        waits = operator in READS or operator in BLOCKING_UPLOADS
    if waits:
        RECORD.waits[operator.__name__] += 1


class Factories(TorchDispatchMode):
    """`torch.zeros(3, device=DEVICE)` has no tensor of ours among its arguments, so only a mode sees it."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return run_operator(func, args, kwargs or {})


class PythonValues(TorchFunctionMode):
    """PyTorch drops Python's lists and numbers on their way to the meta device, before any operator sees them."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": HOST}).to(DEVICE)
        if func in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[0], DeviceTensor):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(part, dtype=torch.int64) if isinstance(part, list) else part for part in index)
            args = args[0], index, *(torch.as_tensor(value, dtype=args[0].dtype) for value in args[2:])
        return func(*args, **kwargs)

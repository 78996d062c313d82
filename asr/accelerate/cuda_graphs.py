"""A module's forward and backward passes, recorded once for each shape and then replayed with one launch each."""

from typing import Any

import torch
from torch import Tensor, cuda, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves, tree_map_only

from asr.core.devices import CheckedRoute, Results

GRAPHS = CheckedRoute("CUDA graphs")
MAX_GRAPHS = 128
MEMORY_SHARE = 0.15  # graphs hold their activations apart from all other memory


def fits_in_a_graph(activation_bytes: int, device: torch.device) -> bool:
    """Work too large for this keeps the GPU busy without a graph."""
    return activation_bytes < MEMORY_SHARE * cuda.get_device_properties(device).total_memory


class GraphCache:
    """The graphs of one module. They share their memory, so a backward pass must come before the next forward pass."""

    def __init__(self) -> None:
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        self.shared: _Shared | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "GraphCache":
        return GraphCache()  # a copy's weights lie elsewhere

    def run(self, module: nn.Module, x: Tensor, context: Any) -> Tensor:
        """``module(x, context)``, with gradients for `x` and the weights. `context` is tuples of tensors and values."""
        weights: dict[str, Tensor] = {name: w for name, w in module.named_parameters() if w.requires_grad}
        self.shared = self.shared or _Shared(x.device, sum(weight.numel() for weight in weights.values()))
        shapes = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves((x, context)))
        if shapes not in self.recordings:
            if len(self.recordings) == MAX_GRAPHS:
                del self.recordings[next(iter(self.recordings))]
            self.recordings[shapes] = _Recording(module, weights, x, context, self.shared)
        return _Replay.apply(self.recordings[shapes], context, x, *weights.values())


class _Shared:
    """What all the graphs of a module use in turn."""

    def __init__(self, device: torch.device, weight_values: int) -> None:
        self.stream = cuda.Stream(device)
        self.pool = cuda.graph_pool_handle()
        self.weight_grads = torch.empty(weight_values, device=device)  # one after another
        self.forward_passes = 0

    def recording_into(self, graph: cuda.CUDAGraph) -> cuda.graph:
        # The loader's thread and NCCL's go on calling CUDA meanwhile.
        return cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local")


class _Recording:
    """The two graphs for one shape, and the tensors that they read and write."""

    def __init__(self, module: nn.Module, weights: dict[str, Tensor], x: Tensor, context: Any, shared: _Shared) -> None:
        self.shared = shared
        self.x = x.detach().clone().requires_grad_()
        self.context = tree_map_only(Tensor, Tensor.clone, context)
        self.weight_shapes = [weight.shape for weight in weights.values()]
        self.grad_output = torch.zeros_like(x)
        self.forward_graph = cuda.CUDAGraph()
        self.backward_graph = cuda.CUDAGraph()
        # The same memory under new names, free of DDP's hooks and of the stream on which they were made.
        aliases: dict[str, Tensor] = {name: nn.Parameter(weight.detach()) for name, weight in weights.items()}
        kind = x.device.type

        def forward() -> Tensor:
            is_mixed = torch.is_autocast_enabled(kind)
            with torch.autocast(kind, enabled=is_mixed, cache_enabled=False):  # the casts must be recorded too
                return functional_call(module, aliases, (self.x, self.context))

        def backward(output: Tensor) -> Tensor:
            with torch.autocast(kind, enabled=False):
                grad_x, *grads = torch.autograd.grad(output, [self.x, *aliases.values()], self.grad_output)
            if grads:
                torch.cat([grad.flatten() for grad in grads], out=shared.weight_grads)
            return grad_x

        with cuda.device(x.device), torch.random.fork_rng([x.device] if x.is_cuda else []):
            shared.stream.wait_stream(cuda.current_stream())
            with cuda.stream(shared.stream):
                backward(forward())  # whatever must be compiled or loaded is, before the recording
            with shared.recording_into(self.forward_graph):
                output = forward()
            with shared.recording_into(self.backward_graph):
                self.grad_x = backward(output)
            self.output = output.detach()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, context: Any, x: Tensor, *weights: Tensor) -> Tensor:
        for recorded, given in zip(
            tree_leaves((recording.x, recording.context)), tree_leaves((x, context)), strict=True
        ):
            if isinstance(given, Tensor):
                recorded.copy_(given)
        recording.forward_graph.replay()
        recording.shared.forward_passes += 1
        ctx.recording = recording
        ctx.forward_pass = recording.shared.forward_passes
        return recording.output.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        if ctx.forward_pass != recording.shared.forward_passes:
            raise RuntimeError("a later forward pass has overwritten this one's activations; set run.compile=false")
        recording.grad_output.copy_(grad)
        recording.backward_graph.replay()
        shapes = recording.weight_shapes
        flat_grads = recording.shared.weight_grads.clone().split([shape.numel() for shape in shapes])
        return None, None, recording.grad_x.clone(), *map(Tensor.view, flat_grads, shapes)


def check_graphs(device: torch.device) -> tuple[Results, Results]:
    """A replay on new inputs, against the same layer run as usual."""
    with torch.random.fork_rng(devices=[]):
        layer = nn.Bilinear(4, 4, 4).to(device)
    cache = GraphCache()
    x = torch.arange(8.0, device=device).view(2, 4).requires_grad_()
    other = x.detach().cos()

    def with_gradients(output: Tensor) -> Results:
        return [output.detach(), *torch.autograd.grad(output.sum(), [x, layer.weight])]

    with torch.enable_grad(), torch.autocast(device.type, enabled=False):
        cache.run(layer, x + 1, other + 1)
        return with_gradients(cache.run(layer, x, other)), with_gradients(layer(x, other))

"""Build every Triton kernel for one architecture, with no GPU. It needs a process where the interpreter is off."""

import sys

import triton
from triton.backends.compiler import GPUTarget

from asr.accelerate import triton_depthwise, triton_stem
from asr.lattice import triton_backend, triton_band
from asr.losses import triton_rows


def build(kernel, types, constants):
    architecture = int(sys.argv[1])
    signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
    constants = {name: constants[name] for name, kind in signature.items() if kind == "constexpr"}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert f"sm_{architecture}" in compiled.asm["ptx"] and compiled.asm["cubin"]


def typed(**groups):
    """``typed(pi64="a b")`` is {"a": "*i64", "b": "*i64"}."""
    return {
        name: f"*{kind[1:]}" if kind[0] == "p" else kind for kind, names in groups.items() for name in names.split()
    }


lattice = typed(
    pi64="all_starts table steps", i32="rows max_frames", pfp32="weights occupancy", pfp64="both_sums alpha beta"
)
for arcs, within, block in [(2, 1, 256), (9, 4, 32), (2, -1, 32), (2, 1, 1024)]:
    for kernel in (triton_backend.sweep_kernel, triton_backend.occupancy_kernel):
        build(kernel, lattice, {"ARCS": arcs, "WITHIN": within, "BLOCK": block})

band = typed(pfp32="occupancy", pi64="limits starts", i32="positions max_frames")
for kernel, block in [(triton_band.window_kernel, 256), (triton_band.connect_kernel, 1024)]:
    build(kernel, band, {"BLOCK": block})

for dtype, columns, extras, block in [("fp32", 501, 0, 512), ("bf16", 8198, 5, 2048)]:
    rows = typed(pi64="targets special", pfp32="summaries grads") | {"all_logits": f"*{dtype}"}
    for kernel in (triton_rows.summary_kernel, triton_rows.gradient_kernel):
        build(kernel, rows, {"COLUMNS": columns, "EXTRAS": extras, "BLOCK": block})

rows = typed(pbf16="inputs outputs grads", pfp32="weight partial_sums", pi32="spans", i32="rows channels")
sizes = {"TAPS": 31, "BLOCK_TAPS": 32, "LEAD": 15, "DIRECTION": -1, "BLOCK_ROWS": 64, "BLOCK_CHANNELS": 64}
for kernel in (triton_depthwise.depthwise_kernel, triton_depthwise.weight_gradient_kernel):
    build(kernel, rows, sizes)

stem = typed(
    pbf16="outputs grads", pfp32="features tables partial_sums", pi64="lengths", i32="blocks places frames channels"
)
for kernel in (triton_stem.stem_kernel, triton_stem.stem_gradient_kernel):
    build(kernel, stem, {"BINS": 80, "PRECISION": "tf32", "BLOCK_PLACES": 64, "BLOCK_CHANNELS": 64})

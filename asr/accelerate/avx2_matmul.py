"""An integer matrix product for x86 processors that have AVX2 but no VNNI, such as AMD's before Zen 4.

There oneDNN rearranges the weight at every call, and widens each pair of products to 32 bits. Here the weight is
arranged once, and four products are summed in 16 bits first, which `int8.quantise_weight` leaves room for.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from asr.core.kernels import has_threads, kernel

# A tile's sums stay in the processor's registers.
TILE_ROWS = 3
TILE_COLUMNS = 16
STEP = 8  # inputs in one turn of its loop: two groups of four bytes

LANES = 8
BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
INTS = ir.VectorType(ir.IntType(32), LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


def can_run() -> bool:
    return bool(binding.get_host_cpu_features().get("avx2")) and has_threads()


@cache
def is_fastest() -> bool:
    features = binding.get_host_cpu_features()
    return not (features.get("avx512f") or features.get("avxvnni")) and can_run()


class Avx2Matmul:
    """An `int8.IntegerMatmul`."""

    def __init__(self, weight: Tensor) -> None:
        self.outputs = len(weight)
        if spare := -self.outputs % TILE_COLUMNS:
            weight = F.pad(weight, (0, 0, 0, spare))
        groups = weight.view(torch.int32).unflatten(0, (-1, TILE_COLUMNS))  # [panels, columns, inputs / 4]
        self.panels = groups.mT.numpy().copy()

    def __call__(self, rows: NDArray[np.uint8]) -> NDArray[np.float32]:
        sums = torch.empty(len(rows), len(self.panels) * TILE_COLUMNS).numpy()  # PyTorch aligns it, as NumPy would not
        _multiply(rows.view(np.int32), self.panels, sums)
        return np.ascontiguousarray(sums[:, : self.outputs])


@kernel
def _multiply(rows: NDArray[np.int32], panels: NDArray[np.int32], sums: NDArray[np.float32]) -> None:
    for panel in numba.prange(len(panels)):
        for row in range(0, len(rows), TILE_ROWS):
            _tile(rows, panels, sums, row, np.int64(panel))  # type: ignore[call-arg]


@intrinsic
def _tile(typing: Any, rows: Any, panels: Any, sums: Any, row: Any, panel: Any) -> Any:
    """One panel's sums for `TILE_ROWS` rows from `row` on. An int32 of `rows` or `panels` is a group of four bytes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        kinds = signature.args
        rows, panels, sums = (context.make_array(kinds[i])(context, builder, arguments[i]) for i in range(3))
        first_row, panel = arguments[3:]
        number = first_row.type
        count, groups = cgutils.unpack_tuple(builder, rows.shape)
        code = _Vectors(builder)

        # Past the last row, the last row is done again.
        last_row = builder.sub(count, number(1))
        wanted = [builder.add(first_row, number(offset)) for offset in range(TILE_ROWS)]
        own_rows = [builder.select(builder.icmp_signed("<", row, count), row, last_row) for row in wanted]
        totals = [[code.zeros() for _ in range(0, TILE_COLUMNS, LANES)] for _ in own_rows]

        # Each turn of each tile asks for an equal part of the next panel, which so arrives while this one is in use.
        tiles = builder.udiv(builder.add(last_row, number(TILE_ROWS)), number(TILE_ROWS))
        earlier_turns = builder.udiv(builder.mul(first_row, groups), number(TILE_ROWS * STEP // 4))
        bytes_a_turn = builder.udiv(builder.add(tiles, number(TILE_COLUMNS * STEP - 1)), tiles)
        next_panel = code.place(panels, builder.add(panel, number(1)), number(0), number(0))

        with cgutils.for_range_slice(builder, number(0), groups, number(STEP // 4)) as (first_group, turn):
            code.prefetch(next_panel, builder.mul(builder.add(earlier_turns, turn), bytes_a_turn))
            both = first_group, builder.add(first_group, number(1))
            weights = [
                [code.load(code.place(panels, panel, group, number(column))) for group in both]
                for column in range(0, TILE_COLUMNS, LANES)
            ]
            for row, row_totals in zip(own_rows, totals, strict=True):
                inputs = [code.broadcast(code.place(rows, row, group)) for group in both]
                for total, own_weights in zip(row_totals, weights, strict=True):
                    builder.store(builder.add(builder.load(total), code.dot(inputs, own_weights)), total)

        for row, row_totals in zip(own_rows, totals, strict=True):
            for index, total in enumerate(row_totals):
                column = builder.add(builder.mul(panel, number(TILE_COLUMNS)), number(index * LANES))
                code.store_as_floats(builder.load(total), code.place(sums, row, column))

    return numba.void(rows, panels, sums, row, panel), generate


class _Vectors:
    """Writes AVX2's instructions, for which Numba has no words."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def zeros(self) -> ir.Value:
        return cgutils.alloca_once_value(self.builder, INTS(None))

    def place(self, array: Any, *indices: ir.Value) -> ir.Value:
        """The address of an element of a contiguous array."""
        shape = cgutils.unpack_tuple(self.builder, array.shape)
        offset = indices[0]
        for size, index in zip(shape[1:], indices[1:], strict=True):
            offset = self.builder.add(self.builder.mul(offset, size), index)
        return self.builder.gep(array.data, [offset])

    def load(self, place: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(place, BYTES.as_pointer()), align=4)

    def prefetch(self, place: ir.Value, offset: ir.Value) -> None:
        """Start to read what lies `offset` bytes past `place`. It need not exist."""
        word = ir.IntType(32)
        address = self.builder.gep(self.builder.bitcast(place, ir.IntType(8).as_pointer()), [offset])
        for_reading, into_second_cache, as_data = word(0), word(2), word(1)
        self._call("prefetch.p0", ir.VoidType(), address, for_reading, into_second_cache, as_data)

    def broadcast(self, place: ir.Value) -> ir.Value:
        first = self.builder.insert_element(INTS(None), self.builder.load(place), ir.IntType(32)(0))
        return self.builder.bitcast(self.builder.shuffle_vector(first, first, INTS(None)), BYTES)

    def store_as_floats(self, values: ir.Value, place: ir.Value) -> None:
        self.builder.store(
            self.builder.sitofp(values, FLOATS), self.builder.bitcast(place, FLOATS.as_pointer()), align=4
        )

    def dot(self, inputs: list[ir.Value], weights: list[ir.Value]) -> ir.Value:
        """For each lane, the sum of eight unsigned `inputs` times eight signed `weights`."""
        pairs = [self._call("x86.avx2.pmadd.ub.sw", SHORTS, *both) for both in zip(inputs, weights, strict=True)]
        return self._call("x86.avx2.pmadd.wd", INTS, self.builder.add(*pairs), SHORTS([1] * SHORTS.count))

    def _call(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, operands)

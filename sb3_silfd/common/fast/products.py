"""
Matrix products that compiled code can call.

At the sizes of RL networks, a call into torch costs about as much as the product, and its BLAS is slow at narrow
matrices and on some CPUs. So the product is built here as BLAS builds it: from tiles that fit the vector registers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, overload
from numpy.lib.stride_tricks import as_strided

from sb3_silfd.utils.jit import njit

# Sums may be reordered, which lets loops vectorise, but NaN and infinity keep their meaning.
kernel = njit(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy")

#: In floats. Vector loads are fastest from a 64-byte boundary, and BLAS may round differently off it.
ALIGNMENT = 16

_CHOSEN_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES).split(",")
#: Whether the CPU multiplies bfloat16 numbers natively
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
# Only on AMD's CPUs, which alone have SSE4a, is the vector instruction for that faster than float32's
TILES_IN_BFLOAT16 = HAS_BFLOAT16 and "+sse4a" in _FEATURES
# Below this size of any side, rounding the factors costs about what it saves
_MIN_BFLOAT16_SIDE = 128

# A tile's sums fill three quarters of the vector registers, of which x86 without AVX-512 has 16, and others 32
_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
_TILE_ROWS = 6
_TILE_COLUMNS = _LANES * (2 if "+sse2" in _FEATURES and _LANES < 16 else 4)
# Terms of a sum that are taken at a time, so that a panel of the right factor stays in the cache
_DEPTH = 256
# Up to this many rows, a product with a transposed matrix is not worth the copy that tiles need of it
_MAX_DOT_ROWS, _MAX_SWAPPED_ROWS = 3, 32


def add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray, mixed_precision: bool) -> None:
    """
    ``out += a @ b`` for float32 matrices. From Python this is torch's product, on all its threads; from a kernel, ours.

    :param out: Contiguous. ``a`` and ``b`` are contiguous or the transposes of such.
    :param mixed_precision: Allow rounding the factors of a wide product to bfloat16. The sums stay float32.
    """
    th.from_numpy(out).addmm_(th.from_numpy(a), th.from_numpy(b))


@overload(add_product)
def _compiled_add_product(out, a, b, mixed_precision):  # type: ignore[no-untyped-def]
    a_is_transposed, b_is_transposed = a.layout == "F", b.layout == "F"
    pair_a = _pair_columns_of_transpose if a_is_transposed else _pair_columns
    pair_b = _pair_columns if b_is_transposed else _pair_columns_of_transpose

    def compiled(out, a, b, mixed_precision):  # type: ignore[no-untyped-def]
        if TILES_IN_BFLOAT16:
            if mixed_precision and min(len(a), len(b), b.shape[1]) >= _MIN_BFLOAT16_SIDE:
                return _add_tiles(_strided(out), _strided(pair_a(a)), _strided(pair_b(b.T).T))
        if b_is_transposed:
            if len(a) <= _MAX_DOT_ROWS:
                return _add_dots(out, a, b.T)
            if len(a) <= _MAX_SWAPPED_ROWS:
                return _add_tiles(_strided(out.T), _strided(b.T), _strided(a.T))
        return _add_tiles(_strided(out), _strided(a), _strided(b))

    return compiled


@kernel
def aligned_matrix(n_rows: int, n_columns: int) -> np.ndarray:
    """Uninitialised float32."""
    block = np.empty(n_rows * n_columns + ALIGNMENT, np.float32)
    start = -np.int64(block.ctypes.data // 4) % ALIGNMENT
    return block[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@kernel
def _strided(matrix: np.ndarray) -> np.ndarray:
    """The same matrix, typed without its layout, so that what takes it is compiled only once."""
    return as_strided(matrix, matrix.shape, matrix.strides)


@kernel
def _add_dots(out: np.ndarray, a: np.ndarray, transposed_b: np.ndarray) -> None:
    for j in range(len(transposed_b)):
        for i in range(len(a)):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[i, k] * transposed_b[j, k]
            out[i, j] += total


@kernel
def _pair(low: np.float32, high: np.float32) -> np.uint32:
    """Two numbers, rounded to bfloat16, in one word."""
    half = np.uint32(0x8000)
    low_bits, high_bits = np.uint32(np.float32(low).view(np.uint32) + half), np.float32(high).view(np.uint32) + half
    return np.uint32(low_bits >> np.uint32(16) | high_bits & np.uint32(0xFFFF0000))


@kernel
def _pair_columns(matrix: np.ndarray) -> np.ndarray:
    """Neighbouring columns as pairs. An odd one is paired with zeros."""
    n_rows, n_columns = matrix.shape
    pairs = aligned_matrix(n_rows, (n_columns + 1) // 2).view(np.uint32)
    for i in range(n_rows):
        for j in range(n_columns // 2):
            pairs[i, j] = _pair(matrix[i, np.uint64(2 * j)], matrix[i, np.uint64(2 * j + 1)])
        if n_columns % 2:
            pairs[i, -1] = _pair(matrix[i, -1], np.float32(0))
    return pairs


@kernel
def _pair_columns_of_transpose(matrix: np.ndarray) -> np.ndarray:
    """``_pair_columns``, in the order that suits the memory of a transposed matrix."""
    n_rows, n_columns = matrix.shape
    pairs = aligned_matrix((n_columns + 1) // 2, n_rows).view(np.uint32).T
    for j in range(pairs.shape[1]):
        for i in range(n_rows):
            pairs[i, j] = _pair(matrix[i, 2 * j], matrix[i, 2 * j + 1] if 2 * j + 1 < n_columns else np.float32(0))
    return pairs


def _tile_adder(n_columns: int) -> Callable[..., None]:
    """
    Makes ``add(out, a, b)``, which is ``out += a @ b`` with all of ``out`` held in registers meanwhile.

    ``out`` has at most ``_TILE_ROWS`` rows. It and ``b`` have ``n_columns`` adjacent columns. Factors of type uint32
    are pairs of bfloat16. Numba's loops leave the use of registers to chance, so this is written as LLVM's vectors.
    """
    word, index = ir.IntType(32), ir.IntType(64)
    floats, words = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(word, _LANES)
    columns = range(0, n_columns, _LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, a, b = (context.make_array(kind)(context, builder, arg) for kind, arg in zip(signature.args, args, strict=True))
        n_rows, depth = cgutils.unpack_tuple(builder, a.shape)

        def pointer(matrix: Any, row: Any, column: Any, kind: Any) -> Any:
            row_stride, column_stride = cgutils.unpack_tuple(builder, matrix.strides)
            offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride if matrix is a else index(4)))
            return builder.bitcast(builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset]), kind.as_pointer())

        def multiply_add(x: Any, y: Any, total: Any) -> Any:
            if signature.args[1].dtype == types.uint32:
                name, operands = "llvm.x86.avx512bf16.dpbf16ps.512", [total, x, y]
            else:
                name, operands = f"llvm.fmuladd.v{_LANES}f32", [builder.bitcast(x, floats), builder.bitcast(y, floats), total]
            kind = ir.FunctionType(floats, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

        # Rows that are missing repeat the first
        rows = [builder.select(builder.icmp_signed("<", index(i), n_rows), index(i), index(0)) for i in range(_TILE_ROWS)]
        targets = [[pointer(out, i, index(j), floats) for j in columns] for i in rows]
        sums = [[cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in row] for row in targets]
        with cgutils.for_range(builder, depth) as loop:
            b_row = [builder.load(pointer(b, loop.index, index(j), words), align=4) for j in columns]
            for i, row_sums in zip(rows, sums, strict=True):
                first = builder.insert_element(words(None), builder.load(pointer(a, i, loop.index, word)), word(0))
                repeated = builder.shuffle_vector(first, first, words(None))
                for vector, total in zip(b_row, row_sums, strict=True):
                    builder.store(multiply_add(repeated, vector, builder.load(total)), total)
        for row, row_sums in zip(targets, sums, strict=True):
            for target, total in zip(row, row_sums, strict=True):
                builder.store(builder.load(total), target, align=4)

    return intrinsic(lambda context, out, a, b: (types.void(out, a, b), generate))


_add_wide_tile, _add_narrow_tile = _tile_adder(_TILE_COLUMNS), _tile_adder(_LANES)


@kernel
def _padded(matrix: np.ndarray, n_columns: int) -> np.ndarray:
    """``matrix`` with that many adjacent columns: itself if it has them, and else a copy, filled up with zeros."""
    if matrix.shape[1] == n_columns and matrix.strides[1] == 4:
        return matrix
    copy = aligned_matrix(len(matrix), n_columns).view(matrix.dtype)
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            copy[i, j] = matrix[i, j]
        for j in range(matrix.shape[1], n_columns):
            copy[i, np.uint64(j)] = 0
    return _strided(copy)


@kernel
def _add_tiles(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    start = 0
    while start < out.shape[1]:
        width = _TILE_COLUMNS if out.shape[1] - start > _TILE_COLUMNS // 2 else _LANES
        target = out[:, start : start + width]
        sums = _padded(target, width)
        for k in range(0, len(b), _DEPTH):
            panel = _padded(b[k : k + _DEPTH, start : start + width], width)
            for i in range(0, len(a), _TILE_ROWS):
                if width == _TILE_COLUMNS:
                    _add_wide_tile(sums[i:], a[i:, k : k + _DEPTH], panel)
                else:
                    _add_narrow_tile(sums[i:], a[i:, k : k + _DEPTH], panel)
        if sums.ctypes.data != target.ctypes.data:
            for i in range(len(target)):
                for j in range(target.shape[1]):
                    target[i, j] = sums[i, j]
        start += width

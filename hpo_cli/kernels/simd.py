"""Float32 SIMD vectors for compiled code, which LLVM maps onto the CPU's registers.

Numba's auto-vectorizer does not keep a row of accumulators in registers; these types do. They support
`+ - * /` with vectors and scalars. Loads and stores take a 2-D array with contiguous rows, without bounds
checks.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, overload_method, register_model

LANES = 16  # one cache line of float32; every width is padded to a multiple of it
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = "" if config.CPU_NAME else binding.get_host_cpu_features().flatten()
# Floats per register, and registers per tile row. A tile's four rows occupy half of the register file.
REGISTER_LANES, TILE_REGISTERS = (16, 4) if "+avx512f" in _FEATURES else (8, 2)
TILE_LANES = REGISTER_LANES * TILE_REGISTERS

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)


def round_up(width: int, multiple: int = LANES) -> int:
    """Round `width` up to a multiple of `multiple`."""
    return -(-width // multiple) * multiple


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros aligned to a cache line. Pages are committed only when first written."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + LANES, np.float32)
    start = -buffer.ctypes.data // 4 % LANES
    return buffer[start : start + size].reshape(shape)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


class _Emitter:
    """The arguments of an intrinsic, with helpers that emit LLVM IR for them."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.types, self.values = context, builder, signature.args, values

    def get_pointer(self, lanes: int, row_offset: int = 0) -> Any:
        """Return a pointer to `array[row + row_offset, column]`, from the first three arguments."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])
        row, column = (self.cast_argument(i, types.intp) for i in (1, 2))
        row = self.builder.add(row, row.type(row_offset))
        row_bytes, column_bytes = cgutils.unpack_tuple(self.builder, array.strides)
        column_bytes = column_bytes if lanes == 1 else column.type(4)
        offset = self.builder.add(self.builder.mul(row, row_bytes), self.builder.mul(column, column_bytes))
        start = self.builder.gep(self.builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return self.builder.bitcast(start, ir.VectorType(_FLOAT, lanes).as_pointer())

    def cast_argument(self, index: int, target_type: Any) -> Any:
        return self.context.cast(self.builder, self.values[index], self.types[index], target_type)

    def get_vector(self, index: int, lanes: int) -> Any:
        """Return argument `index` as a vector, broadcasting a scalar to every lane."""
        if isinstance(self.types[index], Vector):
            return self.values[index]
        scalar = ir.Constant(ir.VectorType(_FLOAT, 1), None)
        scalar = self.builder.insert_element(scalar, self.cast_argument(index, types.float32), _INT(0))
        return self.shuffle([0] * lanes, scalar)

    def compare_positive(self, index: int) -> Any:
        """Return a vector of flags for the lanes of argument `index` that are positive or NaN."""
        vector = self.values[index]
        return self.builder.fcmp_unordered(">", vector, ir.Constant(vector.type, None))

    def shuffle(self, lanes: Any, first: Any, second: Any = None) -> Any:
        mask = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def concatenate(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        first, second = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.shuffle(range(2 * first.type.count), first, second)

    def call(self, name: str, return_type: Any, *values: Any) -> Any:
        function_type = ir.FunctionType(return_type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, values)


def _build_intrinsic(signature: Any, emit: Callable[[_Emitter], Any]) -> Any:
    return signature, lambda *state: emit(_Emitter(*state))


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    n = lanes.literal_value
    return _build_intrinsic(Vector(n)(lanes), lambda emitter: ir.Constant(ir.VectorType(_FLOAT, n), None))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Load `array[row, column : column + lanes]`."""
    n = lanes.literal_value
    signature = Vector(n)(array, row, column, lanes)
    return _build_intrinsic(signature, lambda emitter: emitter.builder.load(emitter.get_pointer(n), align=4))


@intrinsic
def load_scalar(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Load `array[row, column]` for any strides, without Numba's handling of negative indices."""

    def emit_code(emitter: _Emitter) -> Any:
        return emitter.builder.extract_element(emitter.builder.load(emitter.get_pointer(1), align=4), _INT(0))

    return _build_intrinsic(types.float32(array, row, column), emit_code)


@intrinsic(prefer_literal=True)
def load_stacked(_: Any, array: Any, row: Any, column: Any, row_stride: Any) -> Any:
    """Concatenate one register from each of `TILE_REGISTERS` rows that are `row_stride` apart."""

    def emit_code(emitter: _Emitter) -> Any:
        pointers = [
            emitter.get_pointer(REGISTER_LANES, i * row_stride.literal_value) for i in range(TILE_REGISTERS)
        ]
        return emitter.concatenate([emitter.builder.load(pointer, align=4) for pointer in pointers])

    return _build_intrinsic(Vector(TILE_LANES)(array, row, column, row_stride), emit_code)


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store `vector` at `array[row, column : column + vector.lanes]`."""

    def emit_code(emitter: _Emitter) -> None:
        emitter.builder.store(emitter.values[3], emitter.get_pointer(vector.lanes), align=4)

    return _build_intrinsic(types.void(array, row, column, vector), emit_code)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]` into the cache. An out-of-bounds address is harmless."""

    def emit_code(emitter: _Emitter) -> None:
        pointer = emitter.builder.bitcast(emitter.get_pointer(LANES), cgutils.voidptr_t)
        read_access, l1_locality, data_cache = _INT(0), _INT(3), _INT(1)
        emitter.call("llvm.prefetch.p0", ir.VoidType(), pointer, read_access, l1_locality, data_cache)

    return _build_intrinsic(types.void(array, row, column), emit_code)


@intrinsic
def select_positive(_: Any, gate: Any, vector: Any) -> Any:
    """Return `vector` with zeros in the lanes where `gate <= 0`: ReLU, or its backward pass."""

    def emit_code(emitter: _Emitter) -> Any:
        zero = ir.Constant(emitter.values[0].type, None)
        return emitter.builder.select(emitter.compare_positive(0), emitter.values[1], zero)

    return _build_intrinsic(vector(gate, vector), emit_code)


@intrinsic
def get_positive_mask(_: Any, vector: Any) -> Any:
    """Return a `LANES`-bit mask of the lanes that are positive or NaN."""

    def emit_code(emitter: _Emitter) -> Any:
        return emitter.builder.bitcast(emitter.compare_positive(0), ir.IntType(LANES))

    return _build_intrinsic(types.uint16(vector), emit_code)


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, which must be nonzero."""

    def emit_code(emitter: _Emitter) -> Any:
        return emitter.builder.cttz(emitter.cast_argument(0, types.uint64), cgutils.true_bit)

    return _build_intrinsic(types.int64(bits), emit_code)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Sum the lanes of `vector`."""

    def emit_code(emitter: _Emitter) -> Any:
        sums = emitter.values[0]
        while (n := sums.type.count) > 1:
            low, high = emitter.shuffle(range(n // 2), sums), emitter.shuffle(range(n // 2, n), sums)
            sums = emitter.builder.fadd(low, high, flags=["contract"])
        return emitter.builder.extract_element(sums, _INT(0))

    return _build_intrinsic(types.float32(vector), emit_code)


@intrinsic
def reduce_registers(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Sum within each register of four tile rows, and return four vectors of `TILE_REGISTERS` sums."""

    def emit_code(emitter: _Emitter) -> Any:
        sums = emitter.concatenate(list(emitter.values))
        while (n := sums.type.count) > 4 * TILE_REGISTERS:
            even, odd = emitter.shuffle(range(0, n, 2), sums), emitter.shuffle(range(1, n, 2), sums)
            sums = emitter.builder.fadd(even, odd)
        rows = [emitter.shuffle(range(i, i + TILE_REGISTERS), sums) for i in range(0, n, TILE_REGISTERS)]
        return cgutils.pack_array(emitter.builder, rows)

    return_type = types.UniTuple(Vector(TILE_REGISTERS), 4)
    return _build_intrinsic(return_type(first, second, third, fourth), emit_code)


@intrinsic
def _sqrt(_: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{vector.lanes}f32"
    return _build_intrinsic(
        vector(vector), lambda emitter: emitter.call(name, emitter.values[0].type, emitter.values[0])
    )


overload_method(Vector, "sqrt", strict=False)(lambda vector: lambda vector: _sqrt(vector))


def _define_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right

        def emit_code(emitter: _Emitter) -> Any:
            operands = (emitter.get_vector(i, result.lanes) for i in (0, 1))
            # "contract" lets LLVM fuse a product and a sum into one instruction.
            return getattr(emitter.builder, instruction)(*operands, flags=["contract"])

        return _build_intrinsic(result(left, right), emit_code)

    def select_implementation(left: Any, right: Any) -> Any:
        has_vector_operand = isinstance(left, Vector) or isinstance(right, Vector)
        return (lambda left, right: apply_instruction(left, right)) if has_vector_operand else None

    for python_operator in operators:
        overload(python_operator, strict=False, jit_options={"forceinline": True})(select_implementation)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)

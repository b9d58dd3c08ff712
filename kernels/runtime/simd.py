"""Gives kernels a small vocabulary of explicit SIMD.

A `Vector` is a value with a fixed number of lanes; LLVM splits it over as many registers as the CPU needs. Arithmetic,
comparisons and bit operators work lane by lane, and a scalar operand fills every lane. Nothing is reassociated or fused
unless the kernel asks, so results do not depend on the CPU.

A kernel calls each operation without its first parameter, which Numba fills in. The operations emit LLVM through
Numba's internal `cgutils` and target context. They have no fallback, so pyproject.toml limits Numba's version.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from evermeans.kernels.runtime.jit import TARGET, inline


def _compiles_to_sdot() -> bool:
    """Return whether LLVM uses Arm's `sdot` on this CPU. It goes by the CPU's name, and may not list the feature."""
    dot_product = """
        declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
        define i32 @dot(<16 x i8> %x, <16 x i8> %y) {
            %wide_x = sext <16 x i8> %x to <16 x i32>
            %wide_y = sext <16 x i8> %y to <16 x i32>
            %products = mul <16 x i32> %wide_x, %wide_y
            %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
            ret i32 %total
        }"""
    machine = binding.Target.from_triple(TARGET[0]).create_target_machine(cpu=TARGET[1], features=TARGET[2])
    return "sdot" in machine.emit_assembly(binding.parse_assembly(dot_product))


_FEATURES = TARGET[2].split(",")
_IS_ARM = TARGET[0].startswith(("aarch64", "arm64"))
REGISTER_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4  # of float32
REGISTER_COUNT = 32 if REGISTER_LANES == 16 or _IS_ARM else 16
_HAS_VNNI = {16: "+avx512vnni", 8: "+avxvnni"}.get(REGISTER_LANES) in _FEATURES
_HAS_SDOT = _IS_ARM and _compiles_to_sdot()
HAS_SHORT_SUMS = not _HAS_VNNI and {16: "+avx512bw", 8: "+avx2"}.get(REGISTER_LANES) in _FEATURES
HAS_BYTE_PRODUCTS = _HAS_VNNI or _HAS_SDOT or HAS_SHORT_SUMS
# The largest byte that `add_byte_products` takes, and what must be added to one factor, since x86 takes it unsigned.
# Short sums saturate if two products pass 2¹⁵, and 2 * (90 + 90) * 90 is just below that.
BYTE_LIMIT, BYTE_BIAS = (90, 90) if HAS_SHORT_SUMS else (127, 0) if _HAS_SDOT else (127, 128)

type Vector = Any  # exists only inside compiled code
type _Typed = tuple[Any, Callable[..., Any]]  # an intrinsic's signature and the function that emits it
_INT32 = ir.IntType(32)
_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_operation: Callable[[Callable[..., _Typed]], Callable[..., Any]] = intrinsic(prefer_literal=True)


class _VectorType(types.Type):  # type: ignore[misc]
    """Describes a `Vector` to Numba's type inference."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = types.unliteral(dtype)
        self.lanes = lanes
        self.is_float = isinstance(dtype, types.Float)
        self.bits = getattr(dtype, "bitwidth", 1)
        element = {32: ir.FloatType(), 64: ir.DoubleType()}[self.bits] if self.is_float else ir.IntType(self.bits)
        self.llvm = ir.VectorType(element, lanes)
        self.suffix = f"v{lanes}{'f' if self.is_float else 'i'}{self.bits}"
        super().__init__(f"{self.dtype}x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to hold a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _fill(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    if isinstance(kind, _VectorType):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(vector.llvm(None), scalar, _INT32(0))
    return _shuffle(builder, first, first, [0] * vector.lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    vector = _shared_type(*kinds)
    return [_fill(context, builder, value, kind, vector) for value, kind in zip(values, kinds, strict=True)]


def _shared_type(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Emit the address of values[0][values[1]], where the index is an integer or a tuple of them."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    is_tuple = isinstance(kinds[1], types.BaseTuple)
    parts = (
        zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True) if is_tuple else [(values[1], kinds[1])]
    )
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    return cgutils.get_item_pointer(context, builder, kinds[0], array, index)


def _load(builder: Any, address: Any, vector: _VectorType) -> Any:
    return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=1, typ=vector.llvm)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _define_operator(function: Any, on_floats: str, on_integers: str) -> None:
    compares = not on_integers.isidentifier()

    def infer(left: Any, right: Any) -> Any:
        vector = _shared_type(left, right)
        return _VectorType(types.boolean, vector.lanes) if vector and compares else vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, values)
        is_float = _shared_type(*signature.args).is_float
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(on_integers, *operands)
        return getattr(builder, on_floats if is_float else on_integers)(*operands)

    type_callable(function)(lambda _context: infer)
    for kinds in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(function, *kinds)(emit)


for _definition in [
    (operator.add, "fadd", "add"),
    (operator.iadd, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.isub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "sdiv"),
    (operator.and_, "and_", "and_"),
    (operator.or_, "or_", "or_"),
    (operator.xor, "xor", "xor"),
    (operator.lshift, "shl", "shl"),
    (operator.rshift, "ashr", "ashr"),
    (operator.lt, "<", "<"),
    (operator.le, "<=", "<="),
    (operator.gt, ">", ">"),
    (operator.eq, "==", "=="),
    (operator.ne, "!=", "!="),
]:
    _define_operator(*_definition)


def _llvm_function(name: str, *kinds: Any) -> _Typed:
    vector = _shared_type(*kinds)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, kinds, values)
        return _call(builder, f"llvm.{name}.{vector.suffix}", vector.llvm, operands)

    return vector(*kinds), emit


@_operation
def multiply_add(_: Any, x: Any, y: Any, total: Any) -> _Typed:
    """Return x * y + total, rounded once or twice, whichever is faster. Use it only in screens."""
    return _llvm_function("fmuladd", x, y, total)


@_operation
def fused_multiply_add(_: Any, x: Any, y: Any, total: Any) -> _Typed:
    """Return x * y + total, rounded once on every CPU."""
    return _llvm_function("fma", x, y, total)


@_operation
def sqrt(_: Any, x: Any) -> _Typed:
    """Return the square root of each lane."""
    return _llvm_function("sqrt", x)


@_operation
def absolute(_: Any, x: Any) -> _Typed:
    """Return the absolute value of each lane, for a vector of floats."""
    return _llvm_function("fabs", x)


@_operation
def splat(_: Any, scalar: Any, lanes: Any) -> _Typed:
    """Return a vector with the scalar in every lane. `lanes` must be a constant."""
    vector = _VectorType(scalar, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _fill(context, builder, values[0], scalar, vector)

    return vector(scalar, lanes), emit


@_operation
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> _Typed:
    """Return `then` in the lanes where the mask is true, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))

    return _shared_type(then, otherwise)(mask, then, otherwise), emit


@inline
def smaller(x: Vector, y: Vector) -> Vector:
    """Return the smaller value in each lane, or y where either is NaN."""
    return where(x < y, x, y)


@inline
def larger(x: Vector, y: Vector) -> Vector:
    """Return the larger value in each lane, or y where either is NaN."""
    return where(x > y, x, y)


@_operation
def lane_bits(_: Any, mask: Any) -> _Typed:
    """Return a mask of up to 64 lanes as an integer, with lane 0 as the lowest bit."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@_operation
def lowest_bit(_: Any, bits: Any) -> _Typed:
    """Return the position of the lowest set bit in what `lane_bits` gave."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@_operation
def lane(_: Any, vector: Any, index: Any) -> _Typed:
    """Return the value in one lane."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), emit


@_operation
def every(_: Any, vector: Any, step: Any, first: Any) -> _Typed:
    """Return vector[first::step]. `step` and `first` must be constants."""
    order = list(range(first.literal_value, vector.lanes, step.literal_value))

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], values[0], order)

    return _VectorType(vector.dtype, len(order))(vector, step, first), emit


def _by_halves(vector: Any, join: Callable[[Any, Any, Any], Any]) -> _Typed:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        total = values[0]
        while half := total.type.count // 2:
            lower, upper = (_shuffle(builder, total, total, list(range(start, start + half))) for start in (0, half))
            total = join(builder, lower, upper)
        return builder.extract_element(total, _INT32(0))

    return vector.dtype(vector), emit


@_operation
def add_lanes(_: Any, vector: Any) -> _Typed:
    """Return the sum of a vector of floats, found by adding halves."""
    return _by_halves(vector, ir.IRBuilder.fadd)


@_operation
def least_lane(_: Any, vector: Any) -> _Typed:
    """Return the least value in a vector of floats that has no NaN."""
    return _by_halves(vector, lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))


def _by_registers(builder: Any, vectors: Any, emit_one: Callable[..., Any]) -> Any:
    """Emit an instruction for each register's worth of some int32 vectors, and join the results."""
    parts = [
        emit_one(builder, *(_shuffle(builder, x, x, list(range(start, start + REGISTER_LANES))) for x in vectors))
        for start in range(0, vectors[0].type.count, REGISTER_LANES)
    ]
    while len(parts) > 1:
        order = list(range(2 * parts[0].type.count))
        parts = [_shuffle(builder, parts[pair], parts[pair + 1], order) for pair in range(0, len(parts), 2)]
    return parts[0]


def _add_products(builder: Any, sums: Any, biased: Any, signed: Any) -> Any:
    if _HAS_VNNI:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", sums.type, [sums, biased, signed])
    factors = [builder.bitcast(words, _BYTES) for words in (biased, signed)]
    if _HAS_SDOT:
        return _call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, [sums, *factors])
    name = {16: "llvm.x86.avx512.pmaddubs.w.512", 8: "llvm.x86.avx2.pmadd.ub.sw"}[REGISTER_LANES]
    pairs = _call(builder, name, _SHORTS, factors)
    return builder.bitcast(builder.add(builder.bitcast(sums, _SHORTS), pairs), sums.type)


def _add_halves(builder: Any, sums: Any) -> Any:
    name = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}[REGISTER_LANES]
    return _call(builder, name, sums.type, [builder.bitcast(sums, _SHORTS), _SHORTS([1] * _SHORTS.count)])


@_operation
def add_byte_products(_: Any, sums: Any, biased: Any, signed: Any) -> _Typed:
    """Add to each int32 lane the four products of the others' bytes. It needs HAS_BYTE_PRODUCTS.

    Under HAS_SHORT_SUMS a lane is two int16 sums, which wrap: one for the first two products, and one for the last two.
    """

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _by_registers(builder, values, _add_products)

    return sums(sums, biased, signed), emit


@_operation
def widen(_: Any, sums: Any) -> _Typed:
    """Return what `add_byte_products` gave as one int32 in each lane, on every CPU."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _by_registers(builder, values, _add_halves) if HAS_SHORT_SUMS else values[0]

    return sums(sums), emit


@inline
def starting_sums(first_two: int, last_two: int) -> int:
    """Return the lane that `add_byte_products` would have after products with these totals."""
    return (first_two & 0xFFFF) | last_two << 16 if HAS_SHORT_SUMS else first_two + last_two


@_operation
def convert(_: Any, vector: Any, dtype: Any) -> _Typed:
    """Return the same numbers as another NumPy type: floats from anything, or integers from whole floats.

    It also widens integers. It takes every integer as signed.
    """
    result = _VectorType(dtype.instance_type, vector.lanes)

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        if vector.is_float != result.is_float:
            return (builder.sitofp if result.is_float else builder.fptosi)(values[0], result.llvm)
        if not vector.is_float:
            return builder.sext(values[0], result.llvm)
        return (builder.fpext if vector.bits < result.bits else builder.fptrunc)(values[0], result.llvm)

    return result(vector, dtype), emit


@_operation
def reinterpret(_: Any, vector: Any, dtype: Any) -> _Typed:
    """Return the same bits as another type, in as many lanes as they fill."""
    result = _VectorType(dtype.instance_type, vector.lanes * vector.bits // dtype.instance_type.bitwidth)

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], result.llvm)

    return result(vector, dtype), emit


@_operation
def load(_: Any, array: Any, index: Any, lanes: Any) -> _Typed:
    """Return `lanes` elements, from array[index] on. Like every access here, it checks no bounds."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(builder, _address(context, builder, signature.args, values), vector)

    return vector(array, index, lanes), emit


@_operation
def broadcast(_: Any, array: Any, index: Any, lanes: Any) -> _Typed:
    """Return a vector with array[index] in every lane."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, signature.args, values))
        return _fill(context, builder, value, array.dtype, vector)

    return vector(array, index, lanes), emit


@_operation
def store(_: Any, array: Any, index: Any, vector: Any) -> _Typed:
    """Write the vector's lanes to the elements from array[index] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _store(builder, _address(context, builder, signature.args, values), values[2])

    return types.void(array, index, vector), emit


def _first_lanes(context: Any, builder: Any, count: Any, lanes: int) -> Any:
    numbers = _VectorType(types.int32, lanes)
    return builder.icmp_signed(
        "<", numbers.llvm(list(range(lanes))), _fill(context, builder, count, types.intp, numbers)
    )


@_operation
def load_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> _Typed:
    """Load as `load` does, but read at most `count` elements and leave the other lanes zero."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature.args, values), vector.llvm.as_pointer())
        mask = _first_lanes(context, builder, values[2], vector.lanes)
        name = f"llvm.masked.load.{vector.suffix}.p0"
        return _call(builder, name, vector.llvm, [address, _INT32(1), mask, vector.llvm(None)])

    return vector(array, index, types.intp, lanes), emit


@_operation
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> _Typed:
    """Store as `store` does, but write at most `count` elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args, values), vector.llvm.as_pointer())
        mask = _first_lanes(context, builder, values[2], vector.lanes)
        name = f"llvm.masked.store.{vector.suffix}.p0"
        _call(builder, name, ir.VoidType(), [values[3], address, _INT32(1), mask])

    return types.void(array, index, types.intp, vector), emit


@_operation
def prefetch(_: Any, array: Any, index: Any) -> _Typed:
    """Ask the CPU to fetch array[index] into its cache. An index out of bounds does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args, values), cgutils.voidptr_t)
        to_read, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, keep_close, is_data])

    return types.void(array, index), emit


def _transpose(builder: Any, lines: list[Any]) -> list[Any]:
    """Emit the transpose of as many vectors as each has lanes. It takes log2(side) perfect shuffles."""
    side = len(lines)
    halves = [[start + i // 2 + side * (i % 2) for i in range(side)] for start in (0, side // 2)]
    for _round in range(side.bit_length() - 1):
        pairs = zip(lines[: side // 2], lines[side // 2 :], strict=True)
        lines = [_shuffle(builder, upper, lower, half) for upper, lower in pairs for half in halves]
    return lines


@_operation
def transposed(_: Any, vectors: Any) -> _Typed:
    """Return the transpose of a tuple of as many vectors as each has lanes."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, vectors, _transpose(builder, cgutils.unpack_tuple(builder, values[0])))

    return vectors(vectors), emit


@_operation
def transpose_square(_: Any, matrix: Any, corner: Any) -> _Typed:
    """Transpose, in place, the square of REGISTER_LANES a side that starts at matrix[corner]."""
    vector = _VectorType(matrix.dtype, REGISTER_LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = _address(context, builder, signature.args, values)
        width = builder.extract_value(context.make_array(matrix)(context, builder, values[0]).shape, 1)
        addresses = [builder.gep(first, [builder.mul(width, width.type(row))]) for row in range(REGISTER_LANES)]
        rows = _transpose(builder, [_load(builder, address, vector) for address in addresses])
        for address, row in zip(addresses, rows, strict=True):
            _store(builder, address, row)

    return types.void(matrix, corner), emit

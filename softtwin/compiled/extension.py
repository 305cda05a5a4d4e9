"""The extension that teaches Numba to compile lanes, and the only module that uses its private interfaces.

Those interfaces can change in any release of Numba, so this is the file to check against a new one. The functions here
emit LLVM instructions. Their signatures, and the Python that replaces them in a debugger, are in the other modules.
"""

import functools
import gc
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name, parse_assembly
from numba import types
from numba.core import cgutils, event
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import make_array, populate_array

INTERPRETED = bool(numba.config.DISABLE_JIT)
"""Whether kernels run as plain Python, which NUMBA_DISABLE_JIT=1 asks for."""

WIDTH = 1 if INTERPRETED else 8 if "+avx512f" in get_host_cpu_features() else 4
"""The number of lanes: the float64 values in one of the processor's registers, or one in plain Python."""


@functools.cache
def describe_target() -> tuple[object, ...]:
    """Describe the processor and the compiler, so that machines that share a cache never write to the same file."""
    config = numba.config
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    versions = numba.__version__, llvmlite.__version__, np.__version__
    options = repr(config.OPT), config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
    return sys.platform, config.CPU_NAME or get_host_cpu_name(), features, versions, options


def on_compile(callback: Callable[[str], None]) -> None:
    """Call `callback` with the name of a kernel's module whenever that kernel starts to compile."""

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            dispatcher = started.data["dispatcher"]
            if dispatcher.targetoptions.get("nogil"):
                callback(str(dispatcher.py_func.__module__))

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Listener())


class KernelCompiler(Compiler):
    """Compiles a kernel with Python's garbage collector paused, which saves a tenth of the time."""

    def compile_extra(self, function: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class Kernel(CPUDispatcher):
    """A compiled function that notes the address of its machine code, for each signature, as soon as that is loaded.

    Numba finds code by a name that is unique only within the process that compiled it. So a kernel that comes from the
    cache later, such as another closure of the same function, can take that name over.
    """

    def add_overload(self, compiled: Any) -> None:
        compiled.library.kernel_address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        super().add_overload(compiled)


class _UnoptimisedLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Give the engine only the variables in which Numba then stores the helpers' Python constants."""
        variables = (str(each) for each in self._final_module.global_variables if "NumbaEnv" in each.name)
        self._codegen._add_module(parse_assembly("\n".join(variables)))
        self._codegen._engine.finalize_object()
        self._finalized = True


class HelperCompiler(Compiler):
    """Compiles a helper only as far as LLVM's text, which is optimised and made into machine code within each kernel.

    Numba would do both for every helper too, and again at each level of nesting, although Python never calls one.
    """

    _results: ClassVar[dict[Any, Any]] = {}

    def compile_extra(self, function: Any) -> Any:
        """Compile a helper once for its arguments' types. Numba would do so again for each kind of caller."""
        if (key := (function, self.state.args, self.state.flags.forceinline)) not in self._results:
            self._results[key] = super().compile_extra(function)
        return self._results[key]._replace(metadata={})  # Numba adds its timings to the metadata.

    def define_pipelines(self) -> Any:
        self.state.library = _UnoptimisedLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class LanesType(types.Type):
    """Numba's type for lanes of one scalar type."""

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        self.bitwidth = 64 * WIDTH
        super().__init__(f"Lanes({scalar})")

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer | types.Float | types.Boolean) else None


FLOATS, WORDS, FLAGS = LanesType(types.float64), LanesType(types.uint64), LanesType(types.boolean)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.scalar].get_value_type(), WIDTH))


@lower_cast(types.Boolean, LanesType)
@lower_cast(types.Number, LanesType)
def _splat(context: Any, builder: Any, source: Any, target: LanesType, value: Any) -> Any:
    undefined = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(undefined, context.cast(builder, value, source, target.scalar), ir.IntType(32)(0))
    return builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def instruction(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> tuple[Any, Any]:
    """Return the signature and the code generator of an intrinsic whose body is `emit(builder, *values)`."""
    return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)


def define(function: Any, operands: tuple[LanesType, ...], result: Any, emit: Callable[..., Any]) -> None:
    """Compile `function` to `emit(builder, *values)` wherever one of its operands is such lanes."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
            if len(given) != len(operands) or not any(map(operator.eq, given, operands)):
                return None
            fits = all(map(self.context.can_convert, given, operands))
            return result(*operands) if fits else None

    lower_builtin(function, *operands)(instruction(result, operands, emit)[1])


def _operator(name: str, operand: LanesType, result: LanesType, emit: Callable[..., Any]) -> None:
    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None)):
        if function:
            define(function, (operand, operand), result, emit)


# "contract" allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
for _name, _llvm in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(_name, FLOATS, FLOATS, partial(getattr(ir.IRBuilder, _llvm), flags=("contract",)))
for _name, _llvm in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator(_name, FLOATS, FLAGS, lambda builder, a, b, test=_llvm: builder.fcmp_ordered(test, a, b))
for _name, _llvm in {"and": "and_", "or": "or_", "xor": "xor", "add": "add", "mul": "mul", "rshift": "lshr"}.items():
    _operator(_name, WORDS, WORDS, getattr(ir.IRBuilder, _llvm))
_operator("and", FLAGS, FLAGS, ir.IRBuilder.and_)
_operator("or", FLAGS, FLAGS, ir.IRBuilder.or_)
define(operator.invert, (FLAGS,), FLAGS, ir.IRBuilder.not_)
define(operator.neg, (FLOATS,), FLOATS, ir.IRBuilder.fneg)


def _unary(name: str) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        kind = ir.FunctionType(a.type, [a.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [a])

    return emit


def _reinterpret(element: Any) -> Any:
    return lambda builder, a: builder.bitcast(a, ir.VectorType(element, WIDTH))


def _any(builder: Any, flags: Any) -> Any:
    packed = builder.bitcast(flags, ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", packed, packed.type(0))


def define_functions(*functions: Callable[..., Any]) -> None:
    """Compile each of these functions to the single instruction that has its name in this table."""
    instructions = {
        "abs": ((FLOATS,), FLOATS, _unary("fabs")),
        "sqrt": ((FLOATS,), FLOATS, _unary("sqrt")),
        "floor": ((FLOATS,), FLOATS, _unary("floor")),
        "nearest": ((FLOATS,), FLOATS, _unary("rint")),
        "where": ((FLAGS, FLOATS, FLOATS), FLOATS, ir.IRBuilder.select),
        "any_lane": ((FLAGS,), types.boolean, _any),
        "bits_of": ((FLOATS,), WORDS, _reinterpret(ir.IntType(64))),
        "float_of": ((WORDS,), FLOATS, _reinterpret(ir.DoubleType())),
    }
    for function in functions:
        define(function, *instructions[function.__name__])


@intrinsic
def lane(typingctx: Any, lanes: Any, index: Any) -> Any:
    return instruction(types.float64, (FLOATS, types.intp), ir.IRBuilder.extract_element)


@intrinsic
def with_lane(typingctx: Any, lanes: Any, value: Any, index: Any) -> Any:
    arguments = (FLOATS, types.float64, types.intp)
    return instruction(FLOATS, arguments, ir.IRBuilder.insert_element)


class _LanesRecord(types.Record):
    """A record whose fields have had their last axis turned into lanes."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain
        fields = []
        for name, field in plain.members:
            lanes = LanesType(field.dtype)
            kind = types.NestedArray(lanes, field.shape[:-1]) if field.ndim > 1 else lanes
            fields.append((name, {"type": kind, "offset": plain.offset(name)}))
        super().__init__(fields, plain.size, aligned=True)

    @property
    def dtype(self) -> Any:
        return self.plain.dtype


register_model(_LanesRecord)(models.RecordModel)


@intrinsic
def block(typingctx: Any, blocks: Any, index: Any) -> Any:
    record = _LanesRecord(blocks.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = make_array(blocks)(context, builder, values[0]).data
        return builder.gep(data, [values[1]])

    return record(blocks, types.intp), emit


@intrinsic(prefer_literal=True)
def scratch(typingctx: Any, like: Any, copies: Any = None) -> Any:
    leading = (copies.literal_value,) if isinstance(copies, types.IntegerLiteral) else ()
    kind = types.NestedArray(FLOATS, leading + like.shape)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = make_array(kind)(context, builder)
        data = cgutils.alloca_once(builder, context.get_data_type(FLOATS), size=kind.nitems)
        populate_array(
            array,
            data=data,
            shape=[cgutils.intp_t(size) for size in kind.shape],
            strides=[cgutils.intp_t(stride) for stride in kind.strides],
            itemsize=kind.size,
            meminfo=None,
        )
        return array._getvalue()

    return kind(like, copies or types.none), emit


class _DynamicRecord(types.Type):
    """A record whose fields' offsets and shapes are read at run time."""

    def __init__(self, shapes: Any) -> None:
        self.shapes = shapes
        super().__init__(f"DynamicRecord({shapes._code})")

    def field(self, name: str) -> Any:
        axes = self.shapes.typeof(name).shape[0] - 1
        return types.Array(FLOATS, axes, "C") if axes else FLOATS


@register_model(_DynamicRecord)
class _DynamicModel(models.StructModel):
    def __init__(self, manager: Any, kind: _DynamicRecord) -> None:
        pointers = ("data", types.CPointer(FLOATS)), ("shapes", types.CPointer(types.intp))
        super().__init__(manager, kind, [*pointers, ("size", types.intp)])


@intrinsic
def dynamic_block(typingctx: Any, blocks: Any, index: Any) -> Any:
    kind = _DynamicRecord(blocks[1].dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory, shapes = (
            make_array(blocks[i])(context, builder, builder.extract_value(values[0], i)) for i in range(2)
        )
        start = builder.gep(memory.data, [builder.mul(values[1], builder.extract_value(memory.shape, 1))])
        record = cgutils.create_struct_proxy(kind)(context, builder)
        record.data = builder.bitcast(start, record.data.type)
        record.shapes = builder.bitcast(shapes.data, record.shapes.type)
        record.size = builder.udiv(builder.extract_value(memory.shape, 1), cgutils.intp_t(WIDTH))
        return record._getvalue()

    return kind(blocks, types.intp), emit


@infer_getattr
class _Fields(AttributeTemplate):
    key = _DynamicRecord

    def generic_resolve(self, record: _DynamicRecord, name: str) -> Any:
        return record.field(name) if name in record.shapes.fields else None


def _find(context: Any, builder: Any, kind: _DynamicRecord, value: Any, name: str) -> tuple[Any, list[Any]]:
    """Return the address and the shape of a dynamic record's field."""
    record = cgutils.create_struct_proxy(kind)(context, builder, value)
    first, entry = kind.shapes.offset(name) // 8, []
    for index in range(first, first + kind.shapes.typeof(name).shape[0]):
        entry.append(builder.load(builder.gep(record.shapes, [cgutils.intp_t(index)])))
        entry[-1].set_metadata("invariant.load", builder.module.add_metadata([]))  # To hoist it out of loops.
    return builder.gep(record.data, entry[:1]), entry[1:]


@lower_getattr_generic(_DynamicRecord)
def _get(context: Any, builder: Any, kind: _DynamicRecord, value: Any, name: str) -> Any:
    data, shape = _find(context, builder, kind, value, name)
    return _lanes_at(context, builder, data, shape) if shape else builder.load(data)


def _lanes_at(context: Any, builder: Any, data: Any, shape: list[Any]) -> Any:
    strides = [cgutils.intp_t(8 * WIDTH)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    array = make_array(types.Array(FLOATS, len(shape), "C"))(context, builder)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=8 * WIDTH, meminfo=None)
    return array._getvalue()


@lower_setattr_generic(_DynamicRecord)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    data, _ = _find(context, builder, signature.args[0], values[0], name)
    builder.store(context.cast(builder, values[1], signature.args[1], FLOATS), data)


@intrinsic
def all_fields(typingctx: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(record, _DynamicRecord):
            fields = cgutils.create_struct_proxy(record)(context, builder, values[0])
            return _lanes_at(context, builder, fields.data, [fields.size])
        data = builder.bitcast(values[0], context.get_data_type(FLOATS).as_pointer())
        return _lanes_at(context, builder, data, [cgutils.intp_t(record.size // (8 * WIDTH))])

    return types.Array(FLOATS, 1, "C")(record), emit


ROW = 256
"""The integers in a stored call: the addresses of its unpacker and its kernel, and then the kernel's arguments."""
_WORD = ir.IntType(64)
_UNPACKER = ir.FunctionType(_WORD, [_WORD.as_pointer(), _WORD, _WORD])


def native_address(function: Any, *arguments: Any) -> int:
    """Compile a kernel for these arguments, and return the address of its machine code."""
    signature = tuple(map(numba.typeof, arguments))
    function.compile(signature)
    return int(function.overloads[signature].library.kernel_address)


def _first(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return make_array(kind)(context, builder, array).data


@intrinsic
def pack_call(typingctx: Any, row: Any, arguments: Any) -> Any:
    """Write a stored call's unpacker and arguments to a row, and return the unpacker's address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def slot(builder: Any, words: Any, index: int, kind: Any) -> Any:
            return builder.bitcast(builder.gep(words, [_WORD(index)]), kind.as_pointer())

        packed, kinds = values[1].type, (types.intp, types.intp, *arguments)
        if context.get_abi_sizeof(packed) > 8 * (ROW - 2):
            raise TypeError("a kernel has too many arguments to be stored")
        unpacker = ir.Function(builder.module, _UNPACKER, builder.module.get_unique_name("unpack"))
        unpacker.linkage = "internal"
        inside, (words, start, stop) = ir.IRBuilder(unpacker.append_basic_block()), unpacker.args
        callee = inside.load(
            slot(inside, words, 1, context.call_conv.get_function_type(types.intp, kinds).as_pointer())
        )
        given = start, stop, *cgutils.unpack_tuple(inside, inside.load(slot(inside, words, 2, packed)))
        raised, status = context.call_conv.call_function(inside, callee, types.intp, kinds, given)
        inside.ret(inside.select(raised.is_error, _WORD(1), status))

        words, address = _first(context, builder, row, values[0]), builder.ptrtoint(unpacker, _WORD)
        builder.store(address, words)
        builder.store(values[1], slot(builder, words, 2, packed))
        return address

    return types.intp(row, arguments), emit


@intrinsic
def make_call(typingctx: Any, row: Any, start: Any, stop: Any) -> Any:
    """Make a stored call on the blocks from `start` up to `stop`, and return its status. An exception gives 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = _first(context, builder, row, values[0])
        return builder.call(builder.inttoptr(builder.load(words), _UNPACKER.as_pointer()), [words, *values[1:]])

    return types.intp(row, types.intp, types.intp), emit


@intrinsic
def call_address(typingctx: Any, address: Any) -> Any:
    """Call a C function that takes no arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), [])

    return types.int32(types.intp), emit


@intrinsic
def address_of(typingctx: Any, array: Any) -> Any:
    """Return the address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(_first(context, builder, array, values[0]), _WORD)

    return types.intp(array), emit


@intrinsic
def row_at(typingctx: Any, address: Any, index: Any) -> Any:
    """Return a row of the table of `ROW` columns that starts at `address`."""
    kind = types.Array(types.int64, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.gep(builder.inttoptr(values[0], _WORD.as_pointer()), [builder.mul(values[1], _WORD(ROW))])
        array = make_array(kind)(context, builder)
        populate_array(array, data=data, shape=[_WORD(ROW)], strides=[_WORD(8)], itemsize=8, meminfo=None)
        return array._getvalue()

    return kind(types.intp, types.intp), emit


def _atomic(row: Any, operands: int, operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return operation(builder, builder.gep(_first(context, builder, row, values[0]), values[1:2]), *values[2:])

    return types.intp(row, *[types.intp] * (1 + operands)), emit


@intrinsic
def atomic_load(typingctx: Any, row: Any, index: Any) -> Any:
    """Return `row[index]`, which another thread may be writing."""
    return _atomic(row, 0, lambda builder, word: builder.load_atomic(word, "acquire", 8))


@intrinsic
def atomic_add(typingctx: Any, row: Any, index: Any, amount: Any) -> Any:
    """Add to `row[index]`, and return what it held."""
    return _atomic(row, 1, lambda builder, word, amount: builder.atomic_rmw("add", word, amount, "seq_cst"))


@intrinsic
def atomic_swap(typingctx: Any, row: Any, index: Any, old: Any, new: Any) -> Any:
    """Set `row[index]` to `new` if it holds `old`, and return what it held."""
    return _atomic(row, 2, lambda builder, *values: builder.extract_value(builder.cmpxchg(*values, "seq_cst"), 0))

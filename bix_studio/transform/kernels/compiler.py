"""Compiles every kernel of this package with Numba, and writes one object file to standard output.

`loader.run_compiler` runs it as a subprocess, the only process that imports Numba.
"""

import gc
import importlib
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import (
    AttributeTemplate,
    ConcreteTemplate,
    infer_getattr,
    infer_global,
)

from bix_studio.transform.kernels import declarations
from bix_studio.transform.kernels.declarations import ELEMENT_TYPES, Block, Intrinsic, Kernel
from bix_studio.transform.kernels.intrinsics import EDGE_FUNCTION_PREFIX
from bix_studio.transform.kernels.loader import create_target_machine

# Without Numba's runtime (_nrt) the code has no reference counting and no external symbols.
_OPTIONS = {
    "_nrt": False,
    "boundscheck": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
_INT64 = ir.IntType(64)
_WORD_POINTER = _INT64.as_pointer()


class _BlockType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Block`."""


class _RecordType(types.Type):  # type: ignore[misc]
    """Numba's type for a large named tuple: a pointer to the words that carry its fields.

    Passing each field to each inline function would triple the time of compilation.
    """

    def __init__(self, named_tuple: Any) -> None:
        super().__init__(named_tuple.__name__)
        self.named_tuple = named_tuple


_BLOCK = _BlockType("Block")
_MAX_TUPLE_FIELDS = 2  # A named tuple with more is a `_RecordType`, and cannot be unpacked.


def compile_kernels() -> bytes:
    """Return an object file with a C function for each kernel, named `Kernel.symbol`."""
    for source_file in sorted(Path(declarations.__file__).parent.glob("[!_]*.py")):
        if source_file.stem != "compiler":
            importlib.import_module(f"{__package__}.{source_file.stem}")
    vector = ir.VectorType(ir.IntType(8), declarations.BLOCK_SIZE)
    extending.register_model(_BlockType)(
        lambda manager, block_type: extending.models.PrimitiveModel(manager, block_type, vector)
    )
    for name in ("and_", "or_", "xor"):
        block_operator = Intrinsic(getattr(ir.IRBuilder, name), Block, (Block, Block))
        _register_intrinsic(getattr(operator, name), block_operator)
    for intrinsic in declarations.INTRINSICS:
        _register_intrinsic(intrinsic.emit, intrinsic)
    _register_unsigned_indexing()
    _register_records()
    for function in (*declarations.INLINE_FUNCTIONS, *declarations.SUBROUTINES):
        _register_function(function)
    module = llvm.parse_assembly("")
    for kernel in declarations.KERNELS:
        module.link_in(_compile_kernel(kernel))
    _set_visibility_and_inlining(module)
    return _emit_object_code(module)


def _to_numba_type(hint: Any) -> Any:
    if hint is int or isinstance(hint, TypeVar):
        return types.int64
    if hint is bool:
        return types.boolean
    if get_origin(hint) is tuple:
        return types.Tuple(list(map(_to_numba_type, get_args(hint))))
    if hint is Block:
        return _BLOCK
    if hint in ELEMENT_TYPES:
        return types.Array(numba.from_dtype(ELEMENT_TYPES[hint]), 1, "C")
    if len(hint._fields) > _MAX_TUPLE_FIELDS:
        return _RecordType(hint)
    field_types = list(map(_to_numba_type, declarations.get_field_types(hint)))
    return types.BaseTuple.from_types(field_types, hint)


def _register_intrinsic(function: object, intrinsic: Intrinsic) -> None:
    parameter_types = list(map(_to_numba_type, intrinsic.parameter_types))
    signature = _to_numba_type(intrinsic.return_type)(*parameter_types)

    def lower_call(context: Any, builder: ir.IRBuilder, _: object, arguments: list[Any]) -> object:
        values = []
        for parameter_type, value in zip(parameter_types, arguments, strict=True):
            if isinstance(parameter_type, types.Array):
                array = context.make_array(parameter_type)(context, builder, value)
                value = (array.data, builder.extract_value(array.shape, 0))
            values.append(value)
        return intrinsic.emit(builder, *values)

    _register_callable(function, signature, lower_call)


def _register_function(function: Callable[..., object]) -> None:
    def lower_call(
        context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]
    ) -> object:
        result = _compile_function(function)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    _register_callable(function, _get_signature(function), lower_call)


def _register_unsigned_indexing() -> None:
    """Make a negative index an error, which saves the instructions that count it from the end."""

    def lower_call(
        function: object, context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]
    ) -> object:
        array_type, _, *value_types = signature.args
        unsigned = signature.return_type(array_type, types.uint64, *value_types)
        return context.get_function(function, unsigned)(builder, arguments)

    for array_type in map(_to_numba_type, ELEMENT_TYPES):
        for function, value_types in ((operator.getitem, []), (operator.setitem, [types.Any])):
            register = extending.lower_builtin(function, array_type, types.int64, *value_types)
            register(partial(lower_call, function))


def _register_records() -> None:
    """Make reading a field of a record load its words."""

    def get_field_hints(record: _RecordType, name: str) -> tuple[Any, ...]:
        """Return the annotations of the fields up to and including `name`."""
        field_count = record.named_tuple._fields.index(name) + 1
        return declarations.get_field_types(record.named_tuple)[:field_count]

    def resolve_field(_: object, record: _RecordType, name: str) -> Any:
        return _to_numba_type(get_field_hints(record, name)[-1])

    def lower_field(
        context: Any, builder: ir.IRBuilder, record: _RecordType, words: ir.Value, name: str
    ) -> Any:
        *earlier_hints, hint = get_field_hints(record, name)
        return _load_value(context, builder, hint, _skip_words(builder, words, earlier_hints))

    extending.register_model(_RecordType)(
        lambda manager, record: extending.models.PrimitiveModel(manager, record, _WORD_POINTER)
    )
    members = {"key": _RecordType, "generic_resolve": resolve_field}
    infer_getattr(type("Template", (AttributeTemplate,), members))
    extending.lower_getattr_generic(_RecordType)(lower_field)


def _register_callable(function: object, signature: Any, lower_call: Callable[..., object]) -> None:
    """Give `function` one signature, so that arguments are cast and it is compiled only once."""
    infer_global(function)(type("Template", (ConcreteTemplate,), {"cases": [signature]}))
    extending.lower_builtin(function, *signature.args)(lower_call)


def _get_signature(function: Callable[..., object]) -> Any:
    hints = get_type_hints(function)
    return _to_numba_type(hints.pop("return"))(*map(_to_numba_type, hints.values()))


@cache
def _compile_function(function: Callable[..., object]) -> Any:
    signature = _get_signature(function)
    return numba.njit(signature, **_OPTIONS)(function).overloads[signature.args]


def _compile_kernel(kernel: Kernel) -> llvm.ModuleRef:
    """Return the kernel's IR, with a C function that takes the address of the arguments' words."""
    result = _compile_function(kernel.function)
    signature = result.signature
    context = result.target_context
    wrapper_module = context.create_module(kernel.symbol)
    wrapper = ir.Function(wrapper_module, ir.FunctionType(_INT64, [_WORD_POINTER]), kernel.symbol)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    arguments = _load_values(context, builder, kernel.parameter_types, wrapper.args[0])
    status, value = context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)
    builder.ret(builder.select(status.is_error, _INT64(declarations.BOUNDS_ERROR), value))
    module = llvm.parse_assembly(result.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(wrapper_module)))
    return module


def _set_visibility_and_inlining(module: llvm.ModuleRef) -> None:
    """Export only the kernels. Inlining here is much faster than Numba's, function by function."""
    exported_names = {kernel.symbol for kernel in declarations.KERNELS}
    subroutine_names = {
        _compile_function(function).fndesc.mangled_name for function in declarations.SUBROUTINES
    }
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration or symbol.name in exported_names:
            continue
        symbol.linkage = "internal"
        if symbol.is_function and not symbol.name.startswith(EDGE_FUNCTION_PREFIX):
            is_subroutine = symbol.name in subroutine_names
            symbol.add_function_attribute("noinline" if is_subroutine else "alwaysinline")


def _skip_words(builder: ir.IRBuilder, words: ir.Value, hints: Sequence[Any]) -> ir.Value:
    return builder.gep(words, [_INT64(sum(map(declarations.count_words, hints)))])


def _load_word(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    word = builder.load(pointer)
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def _load_values(
    context: Any, builder: ir.IRBuilder, hints: Sequence[Any], words: ir.Value
) -> list[Any]:
    return [
        _load_value(context, builder, hint, _skip_words(builder, words, hints[:index]))
        for index, hint in enumerate(hints)
    ]


def _load_value(context: Any, builder: ir.IRBuilder, hint: Any, words: ir.Value) -> Any:
    """Return the value of type `hint` at `words`; an array is an address and a length."""
    numba_type = _to_numba_type(hint)
    if isinstance(numba_type, _RecordType):
        return words
    if isinstance(numba_type, types.BaseTuple):
        fields = _load_values(context, builder, declarations.get_field_types(hint), words)
        return context.make_tuple(builder, numba_type, fields)
    if hint is int:
        return _load_word(builder, words)
    address = _load_word(builder, words)
    length = _load_word(builder, _skip_words(builder, words, [int]))
    builder.assume(builder.icmp_signed(">=", length, _INT64(0)))
    array = context.make_array(numba_type)(context, builder)
    item_size = _INT64(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))
    context.populate_array(
        array,
        data=builder.inttoptr(address, array.data.type),
        shape=[length],
        strides=[item_size],
        itemsize=item_size,
        meminfo=None,
    )
    return array._getvalue()


def _emit_object_code(module: llvm.ModuleRef) -> bytes:
    machine = create_target_machine()
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False
    options.loop_vectorization = False  # The kernels have their own vector instructions.
    pass_builder = llvm.create_pass_builder(machine, options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm."):
            raise TypeError(f"A kernel calls {function.name}, which the loader cannot resolve.")
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    gc.disable()  # The process is short-lived.
    with open(1, "wb") as output:  # A windowed bundle may have no sys.stdout.
        output.write(compile_kernels())

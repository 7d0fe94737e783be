"""Vector instructions for kernels. These are the only memory accesses that Numba does not check.

Each one checks its own range: bytes outside an array read as zero and are never written.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from llvmlite import ir
lazy from numba.core import cgutils

from bix_studio.transform.kernels.declarations import BLOCK_SIZE, Block, Bytes, intrinsic

EDGE_FUNCTION_PREFIX = "edge"

type ArrayValue = tuple[ir.Value, ir.Value]  # The pointer and the length.


@intrinsic(int, Bytes, int)
def load_byte(builder: ir.IRBuilder, array: ArrayValue, index: ir.Value) -> ir.Value:
    """Return `array[index]`, or 0 if `index` is outside the array."""
    pointer, length = array
    result = cgutils.alloca_once(builder, ir.IntType(8))
    builder.store(ir.IntType(8)(0), result)
    with builder.if_then(builder.icmp_unsigned("<", index, length), likely=True):
        builder.store(builder.load(builder.gep(pointer, [index])), result)
    return builder.zext(builder.load(result), index.type)


@intrinsic(Block, Bytes, int)
def load_block(builder: ir.IRBuilder, array: ArrayValue, index: ir.Value) -> ir.Value:
    """Return the BLOCK_SIZE bytes from `array[index]`, with zeros for those outside the array."""
    vector = ir.VectorType(ir.IntType(8), BLOCK_SIZE)
    result = cgutils.alloca_once(builder, vector)
    with builder.if_else(_contains_block(builder, array, index), likely=True) as (inside, at_edge):
        with inside:
            builder.store(_load_vector(builder, array[0], index), result)
        with at_edge:
            edge_block = cgutils.alloca_once(builder, vector)  # `result` stays in a register.
            _call_at_edge(builder, _load_partial_block, array, index, edge_block)
            builder.store(builder.load(edge_block), result)
    return builder.load(result)


@intrinsic(int, Bytes, int, Block)
def store_block(
    builder: ir.IRBuilder, array: ArrayValue, index: ir.Value, block: ir.Value
) -> ir.Value:
    """Write as much of `block` as fits from `array[index]`, and return the index after it."""
    with builder.if_else(_contains_block(builder, array, index), likely=True) as (inside, at_edge):
        with inside:
            target = builder.bitcast(builder.gep(array[0], [index]), block.type.as_pointer())
            builder.store(block, target, align=1)
        with at_edge:
            source = cgutils.alloca_once(builder, block.type)
            builder.store(block, source)
            _call_at_edge(builder, _store_partial_block, array, index, source)
    return builder.add(index, index.type(BLOCK_SIZE))


@intrinsic(int, Bytes, int)
def prefetch_byte(builder: ir.IRBuilder, array: ArrayValue, index: ir.Value) -> ir.Value:
    """Hint that `array[index]` will soon be used, and return `index`. No address can fail."""
    pointer = builder.gep(array[0], [index])
    options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # Read, into all caches, data.
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[ir.IntType(32)] * 3])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, *options])
    return index


@intrinsic(Block, int)
def repeat_byte(builder: ir.IRBuilder, byte: ir.Value) -> ir.Value:
    """Return a block in which every byte is `byte`."""
    zeros = ir.VectorType(ir.IntType(8), BLOCK_SIZE)(None)
    first = builder.insert_element(zeros, builder.trunc(byte, ir.IntType(8)), ir.IntType(32)(0))
    return builder.shuffle_vector(first, zeros, ir.VectorType(ir.IntType(32), BLOCK_SIZE)(None))


@intrinsic(Block, Block, Block)
def match_blocks(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return a block with 0xFF where `left` and `right` are equal, and 0 elsewhere."""
    return builder.sext(builder.icmp_unsigned("==", left, right), left.type)


@intrinsic(Block, Block, int)
def match_byte(builder: ir.IRBuilder, block: ir.Value, byte: ir.Value) -> ir.Value:
    """Return a block with 0xFF where `block` has `byte`, and 0 elsewhere."""
    return match_blocks(builder, block, repeat_byte(builder, byte))


@intrinsic(Block, Block, int, int)
def match_range(builder: ir.IRBuilder, block: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    """Return a block with 0xFF where `block` has a byte from `low` to `high`, and 0 elsewhere."""
    distance = builder.sub(block, repeat_byte(builder, low))
    width = repeat_byte(builder, builder.sub(high, low))
    return builder.sext(builder.icmp_unsigned("<=", distance, width), block.type)


@intrinsic(int, Block)
def to_bit_mask(builder: ir.IRBuilder, block: ir.Value) -> ir.Value:
    """Return an integer whose bit i is the highest bit of byte i of `block`."""
    bits = builder.icmp_signed("<", block, block.type(None))
    return builder.zext(builder.bitcast(bits, ir.IntType(BLOCK_SIZE)), ir.IntType(64))


@intrinsic(int, Block)
def get_first_word(builder: ir.IRBuilder, block: ir.Value) -> ir.Value:
    """Return the first 8 bytes of `block` as a little-endian integer."""
    words = builder.bitcast(block, ir.VectorType(ir.IntType(64), BLOCK_SIZE // 8))
    return builder.extract_element(words, ir.IntType(32)(0))


@intrinsic(int, int)
def count_trailing_zeros(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """Return the index of the lowest set bit of `mask`, or 64 if there is none."""
    return builder.cttz(mask, ir.IntType(1)(0))


def _contains_block(builder: ir.IRBuilder, array: ArrayValue, index: ir.Value) -> ir.Value:
    limit = builder.sub(array[1], index.type(BLOCK_SIZE - 1))
    limit = builder.select(builder.icmp_signed("<", limit, index.type(0)), index.type(0), limit)
    return builder.icmp_unsigned("<", index, limit)


def _call_at_edge(
    builder: ir.IRBuilder,
    emit: Callable[[ir.IRBuilder, ArrayValue, ir.Value, ir.Value], None],
    array: ArrayValue,
    index: ir.Value,
    block_pointer: ir.Value,
) -> None:
    """Call a function with the instructions of `emit`, which keeps them out of the inner loops."""
    arguments = [*array, index, block_pointer]
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    name = EDGE_FUNCTION_PREFIX + emit.__name__
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        function.attributes.add("cold")
        body = ir.IRBuilder(function.append_basic_block())
        emit(body, function.args[:2], *function.args[2:])
        body.ret_void()
    builder.call(function, arguments)


def _store_partial_block(
    builder: ir.IRBuilder, array: ArrayValue, index: ir.Value, source: ir.Value
) -> None:
    with _loop_over_overlap(builder, array, index, source) as (in_array, in_block):
        builder.store(builder.load(in_block), in_array)


def _load_partial_block(
    builder: ir.IRBuilder, array: ArrayValue, index: ir.Value, result: ir.Value
) -> None:
    """Load a block that crosses an end of `array`, through a zero-filled copy on the stack."""
    pointer, length = array
    vector = ir.VectorType(ir.IntType(8), BLOCK_SIZE)
    padded = cgutils.alloca_once(builder, vector, 2)
    last_start = builder.sub(length, index.type(BLOCK_SIZE))
    shift = builder.sub(index, last_start)
    overlaps_last_block = builder.and_(
        builder.icmp_signed(">=", last_start, index.type(0)),
        builder.icmp_unsigned("<=", shift, index.type(BLOCK_SIZE)),
    )
    with builder.if_else(overlaps_last_block) as (at_end, elsewhere):
        with at_end:  # This happens at the end of each document, so it must be fast.
            builder.store(_load_vector(builder, pointer, last_start), padded)
            builder.store(vector(None), builder.gep(padded, [index.type(1)]))
        with elsewhere:
            builder.store(vector(None), padded)
            with _loop_over_overlap(builder, array, index, padded) as (in_array, in_block):
                builder.store(builder.load(in_array), in_block)
    offset = builder.select(overlaps_last_block, shift, index.type(0))
    builder.store(_load_vector(builder, builder.bitcast(padded, pointer.type), offset), result)


def _load_vector(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    vector_pointer = ir.VectorType(ir.IntType(8), BLOCK_SIZE).as_pointer()
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), vector_pointer), align=1)


@contextmanager
def _loop_over_overlap(
    builder: ir.IRBuilder, array: ArrayValue, index: ir.Value, block_pointer: ir.Value
) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Emit a loop over the block's bytes that lie inside `array`, giving both addresses of each."""
    pointer, length = array
    with cgutils.for_range(builder, index.type(BLOCK_SIZE)) as loop:
        array_index = builder.add(index, loop.index)
        with builder.if_then(builder.icmp_unsigned("<", array_index, length)):
            in_block = builder.gep(builder.bitcast(block_pointer, pointer.type), [loop.index])
            yield builder.gep(pointer, [array_index]), in_block

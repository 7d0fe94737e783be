"""The decorators and argument types with which kernels are written. Numba is not imported here."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property, update_wrapper
from typing import Any, NamedTuple, Protocol, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa

from bix_studio.transform.kernels.loader import get_function_address

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]

BLOCK_SIZE = 32
ELEMENT_TYPES: dict[object, np.dtype] = {
    Bytes: np.dtype(np.uint8),
    Flags: np.dtype(np.bool_),
    Int32s: np.dtype(np.int32),
    Int64s: np.dtype(np.int64),
}
BOUNDS_ERROR = -(2**63)  # Returned by a kernel that used an index outside an array.


class Block(Protocol):
    """BLOCK_SIZE bytes in a vector register. Blocks exist only inside kernels."""

    def __and__(self, other: Block) -> Block: ...
    def __or__(self, other: Block) -> Block: ...
    def __xor__(self, other: Block) -> Block: ...


class StringBuffers(NamedTuple):
    """The buffers of an Arrow string array. Value i is `data[offsets[i] : offsets[i + 1]]`."""

    data: Bytes
    offsets: Int32s


class Intrinsic(NamedTuple):
    """A function that emits LLVM instructions, with the types that kernels call it with."""

    emit: Callable[..., object]
    return_type: object
    parameter_types: tuple[object, ...]


class Kernel:
    """Calls the machine code of `function` without holding the GIL."""

    def __init__(self, function: Callable[..., int]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.symbol = f"bix_{function.__name__}"

    @cached_property
    def parameter_types(self) -> list[Any]:
        """The annotations of the parameters: int, an array type, or a named tuple of those."""
        return [hint for name, hint in get_type_hints(self.function).items() if name != "return"]

    @cached_property
    def _native_function(self) -> Callable[..., int]:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
        return prototype(get_function_address(self.symbol))

    def __call__(self, *arguments: object) -> int:
        words: list[int] = []
        _append_words(self.parameter_types, arguments, words)
        result = self._native_function(struct.pack(f"{len(words)}q", *words))
        if result == BOUNDS_ERROR:
            raise IndexError(f"Kernel {self.function.__name__} used an index outside an array.")
        return result


KERNELS: list[Kernel] = []
INLINE_FUNCTIONS: list[Callable[..., object]] = []
SUBROUTINES: list[Callable[..., object]] = []
INTRINSICS: list[Intrinsic] = []


def kernel[**Parameters](function: Callable[Parameters, int]) -> Callable[Parameters, int]:
    """Declare a compiled function that Python calls with positional arguments.

    It returns an integer, allocates nothing, and has every array index checked; a negative one is
    an error. Its arrays are one-dimensional and contiguous.
    """
    KERNELS.append(Kernel(function))
    return cast(Callable[Parameters, int], KERNELS[-1])


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """Declare a function that is compiled into each kernel that calls it."""
    INLINE_FUNCTIONS.append(function)
    return function


def subroutine[Function: Callable[..., object]](function: Function) -> Function:
    """Declare a large function that kernels call, since copies of it would compile slowly."""
    SUBROUTINES.append(function)
    return function


def intrinsic[Result](
    return_type: Callable[..., Result], *parameter_types: object
) -> Callable[[Callable[..., object]], Callable[..., Result]]:
    """Declare a function that emits the LLVM instructions for each call to it from a kernel.

    It receives an `IRBuilder` and the arguments; a `Bytes` argument is a (pointer, length) pair.
    """

    def register(emit: Callable[..., object]) -> Callable[..., Result]:
        INTRINSICS.append(Intrinsic(emit, return_type, parameter_types))
        return cast(Callable[..., Result], emit)

    return register


def count_words(hint: Any) -> int:
    """Return the number of int64 words that carry a kernel parameter of type `hint`."""
    if hint is int:
        return 1
    return 2 if hint in ELEMENT_TYPES else sum(map(count_words, get_field_types(hint)))


@cache
def get_field_types(named_tuple: type) -> tuple[Any, ...]:
    """Return the annotations of a named tuple's fields."""
    return tuple(get_type_hints(named_tuple).values())


def _append_words(hints: Sequence[Any], arguments: Sequence[Any], words: list[int]) -> None:
    """Append the words of `arguments`: an array is its address and its length."""
    for hint, argument in zip(hints, arguments, strict=True):
        if hint is int:
            words.append(argument)
        elif isinstance(argument, tuple):
            _append_words(get_field_types(hint), argument, words)
        elif argument.dtype == ELEMENT_TYPES[hint] and argument.flags.c_contiguous:
            # This takes a third of the time of `argument.ctypes.data`.
            words += (pa.py_buffer(argument).address, argument.size)
        else:
            raise TypeError(f"Expected a contiguous {ELEMENT_TYPES[hint]} array; got {argument!r}.")

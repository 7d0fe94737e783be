"""Kernels that convert the common spellings of each type to its canonical spelling.

`rules.value_types.normalize_value` defines the results. Each `_write_` function gets one value as
`text` and returns the position after its result, or UNRECOGNIZED, which leaves the value to that
definition. So no error is decided here.
"""

from bix_studio.transform.kernels.byte_ranges import copy_bytes
from bix_studio.transform.kernels.declarations import Bytes, StringBuffers, inline, kernel
from bix_studio.transform.kernels.intrinsics import get_first_word, load_block, load_byte

BOOLEAN, INTEGER, DECIMAL, DOUBLE, DATE, TIME, DATETIME = range(7)
CONVERTED, EMPTY, LEFT_OVER = range(3)
NO_LIMIT = -1
UNRECOGNIZED = -1
MAX_GROWTH = 12  # The bytes that a value can gain, apart from the zeros that fill its scale.

_MAX_NUMBER_SIZE = 100
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _COLON, _SPACE, _LOWER_E, _UPPER_E, _T, _Z = b"09-+.: eETZ"
_TRUE, _FALSE, _GMT = (int.from_bytes(word, "little") for word in (b"true", b"false", b" GMT"))


@inline
def _skip_digits(text: Bytes, index: int) -> int:
    while _ZERO <= load_byte(text, index) <= _NINE:
        index += 1
    return index


@inline
def _write_digits(
    text: Bytes, start: int, end: int, size: int, output: Bytes, position: int
) -> int:
    """Write `size` digits: those from `start` to `end`, and then zeros."""
    for offset in range(size):
        output[position + offset] = (
            load_byte(text, start + offset) if start + offset < end else _ZERO
        )
    return position + size


@inline
def _strip_trailing_zeros(text: Bytes, start: int, end: int) -> int:
    while end > start and load_byte(text, end - 1) == _ZERO:
        end -= 1
    return end


@inline
def _write_decimal(text: Bytes, precision: int, scale: int, output: Bytes, position: int) -> int:
    """Recognize digits with an optional minus sign and fraction, unless they are negative zero."""
    is_negative = load_byte(text, 0) == _MINUS
    start = int(is_negative)
    point = _skip_digits(text, start)
    end = _skip_digits(text, point + 1) if load_byte(text, point) == _POINT else point
    if point == start or end != len(text) or end > _MAX_NUMBER_SIZE:
        return UNRECOGNIZED
    while load_byte(text, start) == _ZERO:
        start += 1
    significant_scale = _strip_trailing_zeros(text, point + 1, max(end, point + 1)) - point - 1
    if scale == NO_LIMIT:
        scale = max(end - point - 1, 0)
    is_too_long = precision != NO_LIMIT and point - start + scale > precision
    is_zero = start == point and not significant_scale
    if significant_scale > scale or is_too_long or (is_negative and is_zero):
        return UNRECOGNIZED
    output[position] = _MINUS
    position += is_negative
    position = _write_digits(text, start, point, max(point - start, 1), output, position)
    output[position] = _POINT
    return _write_digits(text, point + 1, end, scale, output, position + (scale > 0))


@inline
def _is_double(text: Bytes) -> bool:
    """Recognize a number with an exponent of at most two digits, which cannot overflow."""
    start = int(load_byte(text, 0) == _MINUS)
    index = _skip_digits(text, start)
    if index == start or len(text) > _MAX_NUMBER_SIZE:
        return False
    if load_byte(text, index) == _POINT:
        index = _skip_digits(text, index + 1)
    if (load_byte(text, index) != _LOWER_E) & (load_byte(text, index) != _UPPER_E):
        return index == len(text)
    sign = load_byte(text, index + 1)
    start = index + 1 + ((sign == _MINUS) | (sign == _PLUS))
    return _skip_digits(text, start) == len(text) and 1 <= len(text) - start <= 2


@inline
def _copy_two_digits(text: Bytes, index: int, output: Bytes, position: int) -> int:
    """Copy two bytes, and return their value; a large number unless both are digits."""
    output[position] = load_byte(text, index)
    output[position + 1] = load_byte(text, index + 1)
    tens = load_byte(text, index) - _ZERO
    units = load_byte(text, index + 1) - _ZERO
    return 10 * tens + units if (0 <= tens <= 9) & (0 <= units <= 9) else 10_000


@inline
def _copy_date(text: Bytes, output: Bytes, position: int) -> int:
    """Write the 10 bytes of the date that `text` starts with; return its size in `text`."""
    hyphen = int(load_byte(text, 4) == _MINUS)
    year = 100 * _copy_two_digits(text, 0, output, position)
    year += _copy_two_digits(text, 2, output, position + 2)
    month = _copy_two_digits(text, 4 + hyphen, output, position + 5)
    day = _copy_two_digits(text, 6 + 2 * hyphen, output, position + 8)
    output[position + 4] = _MINUS
    output[position + 7] = _MINUS
    last_day = 30 + (month + (month >= 8)) % 2
    if month == 2:
        last_day = 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    is_valid = (1 <= year <= 9999) & (1 <= month <= 12) & (1 <= day <= last_day)
    if not is_valid or (hyphen and load_byte(text, 7) != _MINUS):
        return UNRECOGNIZED
    return 8 + 2 * hyphen


@inline
def _copy_time(text: Bytes, index: int, output: Bytes, position: int) -> int:
    """Write the 8 bytes of the time at `index`; return the index after it."""
    colon = int(load_byte(text, index + 2) == _COLON)
    hour = _copy_two_digits(text, index, output, position)
    minute = _copy_two_digits(text, index + 2 + colon, output, position + 3)
    second = _copy_two_digits(text, index + 4 + 2 * colon, output, position + 6)
    output[position + 2] = _COLON
    output[position + 5] = _COLON
    if hour > 23 or minute > 59 or second > 59 or (colon and load_byte(text, index + 5) != _COLON):
        return UNRECOGNIZED
    return index + 6 + 2 * colon


@inline
def _write_datetime(text: Bytes, is_utc_default: int, output: Bytes, position: int) -> int:
    """Recognize a timestamp with seconds that ends in Z or GMT, or with no zone if that is UTC."""
    index = _copy_date(text, output, position)
    if (load_byte(text, index) != _T) & (load_byte(text, index) != _SPACE):
        return UNRECOGNIZED
    index = _copy_time(text, index + 1, output, position + 11)
    if index == UNRECOGNIZED:
        return UNRECOGNIZED
    start = index + (load_byte(text, index) == _POINT)
    end = _skip_digits(text, start) if start > index else start
    is_utc = (
        (end + 1 == len(text) and load_byte(text, end) == _Z)
        or (end + 4 == len(text) and get_first_word(load_block(text, end)) == _GMT)
        or (end == len(text) and is_utc_default != 0)
    )
    if not is_utc or end - start > 12 or (start > index and end == start):
        return UNRECOGNIZED
    digit_count = max(_strip_trailing_zeros(text, start, end) - start, 1)
    output[position + 10] = _T
    output[position + 19] = _POINT
    position = _write_digits(text, start, end, (digit_count + 2) // 3 * 3, output, position + 20)
    output[position] = _Z
    return position + 1


@kernel
def normalize_values(
    values: StringBuffers,
    value_type: int,
    precision: int,
    scale: int,
    is_utc_default: int,
    output: StringBuffers,
    statuses: Bytes,
) -> int:
    """Write the canonical values to `output`, and return how many rows are not CONVERTED.

    Such a row is empty in `output`.
    """
    position = 0
    other_count = 0
    output.offsets[0] = 0
    for row in range(len(statuses)):
        start = values.offsets[row]
        text = values.data[start : values.offsets[row + 1]]
        end = UNRECOGNIZED
        if (value_type == INTEGER) | (value_type == DECIMAL):
            end = _write_decimal(text, precision, scale, output.data, position)
        elif value_type == DATETIME:
            end = _write_datetime(text, is_utc_default, output.data, position)
        elif value_type == DATE:
            if _copy_date(text, output.data, position) == len(text):
                end = position + 10
        elif value_type == TIME:
            if _copy_time(text, 0, output.data, position) == len(text):
                end = position + 8
        elif (
            _is_double(text) if value_type == DOUBLE else _is_boolean(values.data, start, len(text))
        ):
            end = copy_bytes(values.data, start, len(text), output.data, position)
        if end == UNRECOGNIZED:
            statuses[row] = LEFT_OVER if len(text) else EMPTY
            other_count += 1
        else:
            statuses[row] = CONVERTED
            position = end
        output.offsets[row + 1] = position
    return other_count


@inline
def _is_boolean(data: Bytes, start: int, size: int) -> bool:
    word = get_first_word(load_block(data, start))
    return ((size == 4) & (word & 2**32 - 1 == _TRUE)) | (
        (size == 5) & (word & 2**40 - 1 == _FALSE)
    )

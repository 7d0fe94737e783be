"""Reads scalar values, including those in MongoDB's Extended JSON wrappers."""

from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.transform.arrow_strings import to_mask, to_string_array
from bix_studio.transform.batch import Mask, StringArray
from bix_studio.transform.decoding.tape import Tape, Tokens
from bix_studio.transform.kernels.json_tokens import (
    ABSENT,
    LITERAL,
    OBJECT,
    get_kind,
    get_size,
    get_start,
)

_WRAPPER_NAMES = [
    "$date",
    "$oid",
    "$uuid",
    "$numberInt",
    "$numberLong",
    "$numberDouble",
    "$numberDecimal",
]
_WRAPPER_TOKEN_COUNT = 2  # A name and a scalar.
_NESTED_WRAPPER_TOKEN_COUNT = 5  # A name, and a wrapper with its opening and closing tokens.
_EPOCH = datetime(1970, 1, 1)


def read_scalars(tape: Tape, tokens: Tokens) -> tuple[StringArray, Mask]:
    """Return the text of each scalar, and which of `tokens` are containers, whose text is null.

    A wrapper such as `{"$oid": "65a0"}` is the scalar in it. A `$date` in milliseconds becomes an
    ISO 8601 timestamp.
    """
    is_container = get_kind(tokens) >= OBJECT
    if not is_container.any():
        return tape.read_texts(tokens), is_container
    scalars = np.where(is_container, ABSENT, tokens)
    is_epoch = np.zeros(len(tokens), np.bool_)
    rows = np.flatnonzero(is_container)
    sizes = get_size(tokens[rows])
    rows = rows[(sizes == _WRAPPER_TOKEN_COUNT) | (sizes == _NESTED_WRAPPER_TOKEN_COUNT)]
    if len(rows):
        scalars[rows], is_epoch[rows] = _unwrap_scalars(tape, tokens[rows])
    texts = tape.read_texts(scalars)
    if is_epoch.any():
        timestamps = list(map(_format_epoch_milliseconds, texts.filter(is_epoch).to_pylist()))
        texts = pc.replace_with_mask(texts, pa.array(is_epoch), to_string_array(timestamps))
    return texts, is_container & (scalars == ABSENT)


def _unwrap_scalars(tape: Tape, containers: Tokens) -> tuple[Tokens, Mask]:
    """Return each wrapper's scalar or ABSENT, and which scalars are milliseconds since 1970."""
    scalars = _get_only_members(tape, containers, _WRAPPER_NAMES, _WRAPPER_TOKEN_COUNT)
    dates = _get_only_members(tape, containers, ["$date"], _WRAPPER_TOKEN_COUNT)
    nested_dates = _get_only_members(tape, containers, ["$date"], _NESTED_WRAPPER_TOKEN_COUNT)
    milliseconds = _get_only_members(tape, nested_dates, ["$numberLong"], _WRAPPER_TOKEN_COUNT)
    is_epoch = (get_kind(dates) == LITERAL) | (get_kind(milliseconds) >= LITERAL)
    return scalars | milliseconds, is_epoch


def _get_only_members(tape: Tape, tokens: Tokens, names: list[str], token_count: int) -> Tokens:
    """Return the first value of each object of `token_count` tokens that begins with a name."""
    rows = np.flatnonzero((get_kind(tokens) == OBJECT) & (get_size(tokens) == token_count))
    starts = get_start(tokens[rows])
    first_names = tape.read_texts(tape.buffers.tokens[starts])
    has_name = to_mask(pc.is_in(first_names, to_string_array(names)))
    values = np.full(len(tokens), ABSENT, np.int64)
    values[rows[has_name]] = tape.buffers.tokens[starts[has_name] + 1]
    return values


def _format_epoch_milliseconds(text: str) -> str:
    """Return an ISO 8601 timestamp, or `text` if it is not an integer within years 1 to 9999."""
    with suppress(ValueError, OverflowError):
        timestamp = _EPOCH + timedelta(milliseconds=int(text))
        return timestamp.isoformat(timespec="milliseconds") + "Z"
    return text

"""Finds the JSON texts that a binary JSON column would store with less information."""

import json
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np

from bix_studio.errors import ConversionError
from bix_studio.plan.sql.dialects import JsonNumberType
from bix_studio.transform.batch import Mask, StringArray

_INTEGER_RANGE = range(-(2**63), 2**64)  # Signed or unsigned 64 bits.
_MAX_INTEGER_LENGTH = 20


def find_lossy_json(values: StringArray, number_type: JsonNumberType) -> Iterator[tuple[Mask, str]]:
    """Yield a mask and a reason for each kind of loss. The server rejects invalid JSON itself."""
    check_number = _check_number if number_type == "double" else str
    decoder = json.JSONDecoder(
        object_pairs_hook=_check_members, parse_float=check_number, parse_int=check_number
    )
    masks: dict[str, Mask] = {}
    for row_index, text in enumerate(values.to_pylist()):
        if text and (reason := _find_loss(decoder, text)):
            if reason not in masks:
                masks[reason] = np.zeros(len(values), bool)
            masks[reason][row_index] = True
    for reason, mask in masks.items():
        yield mask, reason


def _find_loss(decoder: json.JSONDecoder, text: str) -> str | None:
    try:
        decoder.decode(text)
    except ConversionError as error:
        return str(error)
    except RecursionError:
        return "too deeply nested JSON"
    except json.JSONDecodeError:
        return None
    return None


def _check_members(members: list[tuple[str, object]]) -> None:
    if len(dict(members)) < len(members):
        raise ConversionError("JSON with a repeated member name")


def _check_number(text: str) -> None:
    """Raise ConversionError unless a 64-bit integer or a double has the value of `text`."""
    is_integer = len(text) <= _MAX_INTEGER_LENGTH and text.lstrip("-").isdigit()
    if is_integer and int(text) in _INTEGER_RANGE:
        return
    with suppress(InvalidOperation):
        if Decimal(repr(float(text))) == Decimal(text):
            return
    raise ConversionError("JSON with a number that a double would round")

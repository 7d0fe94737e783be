"""Presents the values of a column that contains JSON or XML to the decoder."""

from contextlib import suppress
from functools import partial

import msgspec

from bix_studio.transform.batch import StringArray
from bix_studio.transform.decoding.documents import parse_document

CONTAINER_PATTERN = r"^\s*[\[{<]"

_validate_json = partial(msgspec.json.decode, type=msgspec.Raw)


def wrap_values(name: str, values: StringArray) -> list[bytes]:
    """Return one JSON document for each of `values`, which has the value as its member `name`."""
    return [msgspec.json.encode({name: _parse_value(text)}) for text in values.to_pylist()]


def _parse_value(text: str | None) -> object:
    """Return the content of a JSON or XML `text`. Any other text is a single value."""
    if text is not None:
        with suppress(ValueError):
            return parse_document(text, _validate_json)
    return text

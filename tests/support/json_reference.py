"""A plain reference for the decoder, built on Python's `json`, and random inputs for both."""

import ctypes
import json
import mmap
import re
import sys
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from bix_studio.rules.property_path import GROUP, LIST, get_table_path, parse_path
from bix_studio.transform.batch import CaseBatch
from bix_studio.transform.decoding import flattener, member_names
from bix_studio.transform.decoding.decoder import NOT_A_SCALAR, DocumentDecoder
from bix_studio.transform.decoding.packed_documents import PackedDocuments

UNREADABLE = "unreadable"
WRAPPER_NAMES = ["$oid", "$numberLong", "$numberDecimal", "$date"]
NAMES = ["a", "b", "l", 'q"é', "", "#text", "1", "2", "n" * 8, "n" * 17, "n" * 32, "n" * 40 + "東"]
CHARACTERS = 'ab ,:"\\/\b\f\n\r\t[]{}\0\x7f\x80\xa0é\u07ff\u0800東\ud7ff\ue000\uffff😀\U0010ffff'
LITERALS = [
    *["0", "-0", "7", "-86400000", "1.10", "1E2", "-0.0e-1", "2e+30", "9007199254740993", "1" * 40],
    *["true", "false", "null", "NaN", "Infinity", "-Infinity"],
]
FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \n\t\r\f\0\x1f-+.0eEu1ntf\x7f'),
    *(bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff"),
    *[b"\\ud800", b"\\udc00", b"\\ud83d\\ude00", b"\\u12", b"\\x", b"-NaN", b"nul", b"01", b"1."],
    *[b"\xed\xa0\x80", b"\xe0\x9f\xbf", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"\xef\xbb\xbf"],
]


class Literal(str):
    """A number or keyword, as it was spelled."""


class Members(dict):
    """An object that remembers how many members it had, including repeated ones."""


@dataclass
class JsonText:
    """Equals the JSON text of `value` without whitespace between tokens."""

    value: object

    def __eq__(self, text):
        is_minified = not re.search(r"[ \t\r\n]", re.sub(r'(?s)"(\\.|[^"\\])*"', "", text))
        return is_minified and parse_json(text) == self.value


def parse_json(text):
    """Parse `text` with `json`. Raise ValueError also for a lone surrogate anywhere in it."""

    def check_text(value):
        if isinstance(value, str):
            value.encode()
        elif isinstance(value, list):
            for element in value:
                check_text(element)
        return value

    def create_object(pairs):
        members = Members((check_text(name), check_text(value)) for name, value in pairs)
        members.member_count = len(pairs)
        return members

    hooks = dict.fromkeys(["parse_int", "parse_float", "parse_constant"], Literal)
    return check_text(json.loads(text, object_pairs_hook=create_object, **hooks))


def decode_with_reference(document, paths, json_paths):
    """Return UNREADABLE, or the values and the issues of one document by (path, subscripts)."""
    values = {}
    issues = set()

    def add_row(value, path, subscripts):
        if path in paths:
            if isinstance(value, dict | list) and path in json_paths:
                values[path, subscripts] = JsonText(value)
            else:
                scalar = _unwrap_scalar(value)
                if isinstance(scalar, dict | list):
                    issues.add((path, subscripts, NOT_A_SCALAR))
                values[path, subscripts] = _format_scalar(scalar)
        segments = _get_segments(paths, path)
        page = _to_page(value, [segment.name for segment in segments]) if segments else {}
        if page is None:
            issues.add((path, subscripts, "not a page"))
        for segment in segments:
            add_member((page or {}).get(segment.name), (*path, segment), subscripts)

    def add_member(value, path, subscripts):
        if path[-1].mode == LIST:
            value = _parse_embedded(value, list)
            rows = value if isinstance(value, list) else [] if _is_blank(value) else [value]
            for position, row in enumerate(rows, 1):
                add_row(row, path, (*subscripts, str(position)))
        elif path[-1].mode == GROUP:
            value = _parse_embedded(value, dict)
            if isinstance(value, dict):
                for name, row in value.items():
                    add_row(row, path, (*subscripts, name))
            elif not _is_blank(value):
                issues.add((path, subscripts, "not a group"))
        else:
            add_row(value, path, subscripts)

    try:
        case = parse_json(document.decode("utf-8-sig"))
    except ValueError:
        return UNREADABLE
    has_positions = any(path[0].name.isdecimal() for path in paths)
    if not isinstance(case, dict | list if has_positions else dict):
        return UNREADABLE
    add_row(case, (), ())
    return values, issues


def decode_with_product(documents, paths, json_paths):
    """Return for each of `documents` what `decode_with_reference` should."""
    batch = CaseBatch(len(documents), documents)
    DocumentDecoder(paths, json_paths).decode_batch(batch)

    @cache
    def get_row_keys(table_path):
        if not table_path:
            return [(case, ()) for case in range(len(documents))]
        level = batch.levels[table_path]
        parent_keys = get_row_keys(get_table_path(table_path[:-1]))
        pairs = zip(level.parent_indices, level.subscripts.to_pylist(), strict=True)
        return [(parent_keys[row][0], (*parent_keys[row][1], name)) for row, name in pairs]

    values = defaultdict(dict)
    issues = defaultdict(set)
    for path in paths:
        column = batch.raw_values[path]
        column.validate(full=True)
        row_keys = get_row_keys(get_table_path(path))
        for (case, subscripts), value in zip(row_keys, column.to_pylist(), strict=True):
            assert (path, subscripts) not in values[case]
            values[case][path, subscripts] = value
    for issue in batch.issues:
        case, subscripts = get_row_keys(issue.table_path)[issue.row]
        issues[case].add((issue.path, subscripts, issue.reason))
    return [
        (values[case], issues[case]) if all(path for path, _, _ in issues[case]) else UNREADABLE
        for case in range(len(documents))
    ]


def compare_random_batch(random):
    """Assert that the decoder equals the reference on random documents; return their number."""
    names = random.sample(NAMES, random.randint(1, 4))
    paths = list({_create_path(random, names): None for _ in range(random.randint(1, 6))})
    json_paths = {path for path in paths if random.random() < 0.2}
    documents = [_create_document(random, names) for _ in range(random.choice([1, 1, 3, 20, 60]))]
    expected = [decode_with_reference(document, paths, json_paths) for document in documents]
    # Only a batch without errors is decoded in place; the others are copied first.
    readable = [row for row, result in enumerate(expected) if result != UNREADABLE]
    for rows in filter(None, [range(len(documents)), readable]):
        packed = pack_at_page_edge([documents[row] for row in rows], at_end=random.random() < 0.7)
        for row, actual in zip(rows, decode_with_product(packed, paths, json_paths), strict=True):
            assert expected[row] == actual, (documents[row], paths, expected[row], actual)
    return len(documents)


@contextmanager
def use_smallest_buffers():
    """Make the decoder run out of each buffer, and repeat its work with a larger one."""
    with (
        patch.multiple(flattener, _MIN_CAPACITY=1, _CAPACITY_MARGIN=0.5),
        patch.multiple(member_names, _INITIAL_FREE_CAPACITY=1, _BYTES_PER_NAME=1),
    ):
        yield


def pack_at_page_edge(documents, *, at_end=True):
    """Return `documents` next to unreadable memory, so that a read outside them crashes.

    The memory is reused by the next call.
    """
    _, offsets, data = PackedDocuments.join(documents).array.buffers()
    memory = _allocate_guarded_memory()
    target = memory[len(memory) - data.size :] if at_end else memory[: data.size]
    target[:] = np.frombuffer(data, np.uint8)
    buffers = [None, offsets, pa.py_buffer(target)]
    return PackedDocuments(pa.Array.from_buffers(pa.binary(), len(documents), buffers))


@cache
def _allocate_guarded_memory():
    memory = np.frombuffer(mmap.mmap(-1, 2**22), np.uint8)
    if sys.platform != "win32":
        for guard in (memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]):
            address = ctypes.c_void_p(guard.ctypes.data)
            assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def _get_segments(paths, prefix):
    longer = (path for path in paths if len(path) > len(prefix) and path[: len(prefix)] == prefix)
    return list(dict.fromkeys(path[len(prefix)] for path in longer))


def _is_blank(value):
    return not value.strip() if type(value) is str else value is None or value in ([], {})


def _parse_embedded(value, container_type):
    try:
        parsed = parse_json(value) if type(value) is str else None
    except ValueError:
        return value
    return parsed if isinstance(parsed, container_type) else value


def _to_page(value, names):
    """Return `value` as a dict, or None if it cannot be a page with the selected `names`."""
    has_positions = any(name.isdecimal() for name in names)
    if "#text" not in names:
        value = _parse_embedded(value, dict | list if has_positions else dict)
    elif not isinstance(value, dict | list):
        return {"#text": value}
    if isinstance(value, list) and has_positions:
        return {str(position): element for position, element in enumerate(value, 1)}
    return value if isinstance(value, dict) else {} if _is_blank(value) else None


def _unwrap_scalar(value):
    if not isinstance(value, dict) or value.member_count != 1:
        return value
    [(name, inner)] = value.items()
    is_epoch = name == "$date" and type(inner) in (Literal, bool)
    if name == "$date" and isinstance(inner, dict) and inner.member_count == 1:
        inner = inner.get("$numberLong", inner)
        is_epoch = inner is not None
    if name not in WRAPPER_NAMES or isinstance(inner, dict | list):
        return value
    try:
        if is_epoch:
            offset = timedelta(milliseconds=int(_format_scalar(inner)))
            return (datetime(1970, 1, 1) + offset).isoformat(timespec="milliseconds") + "Z"
    except ValueError, OverflowError:
        pass
    return inner


def _format_scalar(value):
    if isinstance(value, bool):
        return json.dumps(value)
    return str(value) if isinstance(value, str) else None


def _create_path(random, names):
    segments = (
        f".{json.dumps(random.choice(names))}{random.choice(['', '', '()', '{}'])}"
        for _ in range(random.choice([1, 1, 2, 2, 3]))
    )
    return parse_path("".join(segments))


def _create_document(random, names):
    text = _create_object(random, names, 3) if random.random() < 0.9 else None
    document = bytearray((text or _create_value(random, names, 2)).encode())
    for _ in range(random.choice([0, 0, 0, 1, 1, 2])):
        start = random.randint(0, len(document))
        end = start + random.choice([0, 0, 1, 1, 2, len(document)])
        document[start:end] = random.choice([b"", random.choice(FRAGMENTS)])
    return bytes(document)


def _create_value(random, names, depth):
    choice = random.random() * (1 if depth else 0.45)
    if choice < 0.25:
        length = random.choice([0, 1, 3, random.randint(28, 36), random.randint(0, 100)])
        alphabet = random.choice(["x", " ", CHARACTERS, "x" * 200 + CHARACTERS])
        return _format_string(random, "".join(random.choices(alphabet, k=length)))
    if choice < 0.45:
        return random.choice(LITERALS)
    if choice < 0.52:
        return _format_string(random, _create_value(random, names, depth - 1))
    if choice < 0.6:
        inner = _create_value(random, names, 0)
        inner = random.choice([inner, inner, f'{{"$numberLong":{inner}}}'])
        return f'{{"{random.choice(WRAPPER_NAMES)}":{inner}}}'
    if choice < 0.8:
        return _create_object(random, names, depth - 1)
    elements = [_create_value(random, names, depth - 1) for _ in range(random.randint(0, 3))]
    return f"[{_join_with_whitespace(random, elements)}]"


def _create_object(random, names, depth):
    members = [
        _format_string(random, random.choice([*names, *names, random.choice(NAMES)]))
        + random.choice([":", ":", " :\t"])
        + _create_value(random, names, depth)
        for _ in range(random.randint(0, 4))
    ]
    return f"{{{_join_with_whitespace(random, members)}}}"


def _join_with_whitespace(random, texts):
    gap = random.choice(["", "", " ", "\r\n  "])
    return gap + f"{gap},{gap}".join(texts) + gap


def _format_string(random, text):
    if random.random() < 0.1:
        code_units = re.findall("....", text.encode("utf-16-be").hex().upper())
        return '"' + "".join(f"\\u{code_unit}" for code_unit in code_units) + '"'
    return json.dumps(text, ensure_ascii=random.random() < 0.3)

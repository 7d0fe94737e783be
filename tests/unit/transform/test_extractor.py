"""The extractor's rows and rejects, compared with a reference implementation in plain Python."""

import json
from dataclasses import dataclass
from datetime import UTC

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bix_studio.plan.tables import build_plan
from bix_studio.rules.file_names import RunMetadata
from bix_studio.rules.logic import And
from bix_studio.rules.model import Definition, Property, Rule
from bix_studio.rules.property_path import CASE_PATH, LIST, make_root_path
from bix_studio.rules.value_types import normalize_value
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.batch import CaseBatch
from bix_studio.transform.decoding import decoder
from bix_studio.transform.extractor import Extractor
from bix_studio.transform.flatten import select_cases

PROPERTIES = (
    Property(path=".a"),
    Property(path=".n", type="integer"),
    Property(path=".p.a"),
    Property(path='.p."q\\"é".ü'),
    Property(path=".l().a"),
    Property(path=".l().d", type="decimal", scale=2),
    Property(path=".l().g{}.v()"),
    Property(path=".s{}"),
)
PLAN = build_plan(Rule(name="c", definition=Definition(properties=PROPERTIES)))
EXTRACTOR = Extractor(
    plan=PLAN,
    filter=And(),
    window=And(),
    zone=UTC,
    run_metadata=RunMetadata("r", "t", 1),
    document_paths=tuple(column.path for column in PLAN.value_columns),
)


def extract_documents(documents):
    """Return the rows by table path and the indices of the rejects. Each key is the index."""
    keys = to_string_array([str(index) for index in range(len(documents))])
    batch = CaseBatch(
        len(documents),
        [document.encode() for document in documents],
        column_values={make_root_path("pzInsKey"): keys},
    )
    result = EXTRACTOR.extract_batch(batch)
    result.match_mask[list(result.rejects)] = False
    rows_by_table = {}
    for rows in select_cases(result.tables, result.match_mask):
        columns = rows.get_columns_by_role("key", "subscript", "value")
        rows_by_table[rows.table.path] = list(
            zip(*(values.to_pylist() for _, values in columns), strict=True)
        )
    return rows_by_table, set(result.rejects)


class NumberText(str):
    """The source text of a parsed JSON number."""


def is_blank(value):
    return value in (None, [], {}) or (type(value) is str and not value.strip())


def require_container(value, container_type):
    """Return `value`, or an empty container if it is blank. Raises ValueError for another type."""
    if isinstance(value, container_type):
        return value
    if is_blank(value):
        return container_type()
    raise ValueError(f"expected {container_type}")


def get_value_at(value, path):
    for segment in path:
        value = require_container(value, dict).get(segment.name)
    return value


def iter_elements(value, path, row_key):
    """Yield the row key and value of each element of the innermost list or group of `path`."""
    depth = next((depth for depth, segment in enumerate(path) if segment.mode), None)
    if depth is None:
        yield row_key, value
        return
    collection = get_value_at(value, path[: depth + 1])
    if path[depth].mode != LIST:
        elements = require_container(collection, dict).items()
    elif isinstance(collection, list) or is_blank(collection):
        elements = enumerate(require_container(collection, list), 1)
    else:  # A single value is a list of one.
        elements = [(1, collection)]
    for subscript, element in elements:
        yield from iter_elements(element, path[depth + 1 :], (*row_key, str(subscript)))


def convert_cell(value, data_type):
    if isinstance(value, dict | list):
        raise ValueError("expected a single value")
    if value is None:
        return None
    return normalize_value(json.dumps(value) if isinstance(value, bool) else value, data_type)


def iter_reference_rows(case, key, table):
    for row_key, element in iter_elements(case, table.path, (key,)):
        cells = [
            convert_cell(get_value_at(element, column.path[len(table.path) :]), column.data_type)
            for column in table.get_columns_by_role("value")
        ]
        yield (*row_key, *cells)


def extract_with_reference(documents):
    rows_by_table = {table.path: [] for table in PLAN.tables}
    rejected_indices = set()
    for index, document in enumerate(documents):
        try:
            case = json.loads(document, parse_int=NumberText, parse_float=NumberText)
            if not isinstance(case, dict):
                raise ValueError("expected an object")
            case_rows = {
                table.path: list(iter_reference_rows(case, str(index), table))
                for table in PLAN.tables
            }
        except ValueError:
            rejected_indices.add(index)
            continue
        for path, rows in case_rows.items():
            rows_by_table[path] += rows
    return rows_by_table, rejected_indices


@dataclass
class RawJson:
    """JSON text that `serialize_json` writes unchanged."""

    text: str


def serialize_json(value, ensure_ascii, whitespace):
    def serialize_item(item):
        return serialize_json(item, ensure_ascii, whitespace)

    separator = f",{whitespace}"
    if isinstance(value, RawJson):
        return value.text
    if isinstance(value, dict):
        members = [
            f"{serialize_item(key)}:{whitespace}{serialize_item(item)}"
            for key, item in value.items()
        ]
        return "{" + separator.join(members) + whitespace + "}"
    if isinstance(value, list):
        return "[" + separator.join(map(serialize_item, value)) + whitespace + "]"
    return json.dumps(value, ensure_ascii=ensure_ascii)


strings = st.text(st.sampled_from('ab "\\\n,[{n\0é東\U00020000😀'), max_size=4)
number_texts = st.sampled_from(
    ["0", "-0", "7", "1.10", "1.5", "1.119", "1E2", "9007199254740993", "1" * 30, "-0.0"]
)
scalars = st.one_of(
    strings, strings, number_texts, number_texts.map(RawJson), st.none(), st.booleans()
)
mistyped_values = st.sampled_from(
    ["", " ", None, [], {}, "text", RawJson("5"), [["x"]], {"z": {"y": 1}}]
)


def add_mistyped_values(strategy):
    """Replace about one value in twelve with one of an arbitrary JSON type."""
    return st.integers(0, 11).flatmap(lambda choice: strategy if choice else mistyped_values)


def generate_pages(members):
    members = {**members, "unselected": scalars | mistyped_values}
    return add_mistyped_values(st.fixed_dictionaries({}, optional=members))


def generate_lists(elements):
    return add_mistyped_values(st.lists(elements, max_size=3))


def generate_groups(elements):
    return add_mistyped_values(st.dictionaries(strings, elements, max_size=2))


values = add_mistyped_values(scalars)
numbers = add_mistyped_values(
    st.sampled_from(["", "12", "-3", RawJson("4"), RawJson("5.0")]) | number_texts.map(RawJson)
)
page_groups = generate_groups(generate_pages({"v": generate_lists(values)}))
cases = generate_pages(
    {
        "a": values,
        "n": numbers,
        "p": generate_pages({"a": values, 'q"é': generate_pages({"ü": values})}),
        "l": generate_lists(generate_pages({"a": values, "d": numbers, "g": page_groups})),
        "s": generate_groups(values),
    }
)
valid_documents = st.builds(serialize_json, cases, st.booleans(), st.sampled_from(["", "\n "]))
corruptions = st.sampled_from(
    [
        lambda text: "",
        lambda text: text + text,
        lambda text: text.replace(",", " ", 1),
        lambda text: text[:-1],
    ]
)
corrupt_documents = st.builds(lambda text, corrupt: corrupt(text), valid_documents, corruptions)
any_documents = st.one_of(valid_documents, valid_documents, valid_documents, corrupt_documents)


@settings(max_examples=400)
@given(st.lists(any_documents, min_size=1, max_size=7))
@example(['{"a": 1.10, "p": {"a": true}}', '{"a": -0, "p": ""}'])
@example(['{"n": 1.5}', '{"l": [{"d": 1.119}]}', '{"n": 2}'])
@example(['{"a": "\\ud840\\udc00", "s": {"\\ud840\\udc00": "x"}}'])
@example(['{"a": "x" "n": 1}', "", '{"a": "one"}{"a": "two"}', '{"a": "last"}'])
@example(['{"a": "\\u0000", "s": {"k": "x\\\\"}}', '{"a": "a\\u0000\\n"}'])
@example(['{"a": 1, "a": 2, "s": {"k": 1, "k": 2}}'])
def test_extract_batch_equals_reference(documents):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(decoder, "MAX_SLICE_DOCUMENTS", 3)
        assert extract_documents(documents) == extract_with_reference(documents)


def make_nested_document(depth):
    return '{"a": "y", "unselected": ' + "[" * depth + "]" * depth + "}"


def test_deep_nesting_of_unselected_property_is_not_rejected():
    rows_by_table, rejected_indices = extract_documents([make_nested_document(2000)])
    assert rejected_indices == set()
    assert [row[:2] for row in rows_by_table[CASE_PATH]] == [("0", "y")]


@pytest.mark.parametrize(
    "document",
    ['{"a": "\\ud800"}', make_nested_document(10**6), '{"n": nan}'],
    ids=["lone surrogate", "deep nesting", "unknown keyword"],
)
def test_unreadable_document_rejects_only_its_case(document):
    rows_by_table, rejected_indices = extract_documents(['{"a": "x"}', document, '{"a": "z"}'])
    assert rejected_indices == {1}
    assert [row[:2] for row in rows_by_table[CASE_PATH]] == [("0", "x"), ("2", "z")]

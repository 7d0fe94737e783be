"""The kernels for conversion and delimited text, compared with plain Python."""

import random
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bix_studio.errors import ConversionError
from bix_studio.rules.value_types import DataType, normalize_value
from bix_studio.transform.arrow_strings import join_csv_lines, to_string_array
from bix_studio.transform.kernels.delimited_text import QUOTE_ALWAYS, QUOTE_IF_NEEDED, QUOTE_NEVER
from bix_studio.transform.type_conversion import convert_column

NUMBERS = ["0", "-0.00", "007", "-12.50", "0.001", "999.999", "1.", "1e22", "-1.5E-07", "9" * 101]
DATES = ["20240229", "2023-02-28", "1900-02-28", "2000-02-29", "0001-01-01", "9999-12-31"]
TIMES = ["235959", "00:00:00", "19:50:59"]
DATETIMES = [
    "20250305T141500.000 GMT",
    "20250831T235959 GMT",
    "2025-09-30T14:15:00.1234500Z",
    "2025-03-05 14:15:00.123456789012",
]
texts = st.lists(st.sampled_from(['"', ",", "\n", "\r", "é", "N", ";", "x" * 15]), max_size=6).map(
    "".join
)


@pytest.mark.parametrize(
    ("data_type", "samples"),
    [
        (DataType("boolean"), ["true", "false"]),
        (DataType("integer"), NUMBERS),
        (DataType("integer", precision=2), NUMBERS),
        (DataType("decimal"), NUMBERS),
        (DataType("decimal", precision=4), NUMBERS),
        (DataType("decimal", precision=4, scale=2), NUMBERS),
        (DataType("decimal", scale=40), NUMBERS),
        (DataType("double"), NUMBERS),
        (DataType("date"), DATES),
        (DataType("time"), TIMES),
        (DataType("datetime"), DATETIMES),
    ],
)
def test_conversion_equals_definition_on_mutated_values(data_type, samples):
    generator = random.Random(1)
    values = []
    expected = []
    for _ in range(3000):
        text = generator.choice(samples)
        for _ in range(generator.randint(0, 2)):
            index = generator.randint(0, len(text))
            replacement = generator.choice(["", *"01234699-+.: eTZ\0"])
            text = text[:index] + replacement + text[index + generator.randint(0, 1) :]
        values.append(text)
        try:
            expected.append((normalize_value(text, data_type, UTC), None))
        except ConversionError as error:
            expected.append((None, str(error)))

    converted, reasons = convert_column(to_string_array(values), data_type, UTC)

    assert [(text, reasons.get(row)) for row, text in enumerate(converted.to_pylist())] == expected


@given(
    rows=st.lists(st.tuples(st.none() | texts, st.none() | texts), max_size=5),
    constant=texts,
    quoting=st.tuples(*[st.sampled_from([QUOTE_NEVER, QUOTE_IF_NEEDED, QUOTE_ALWAYS])] * 3),
    delimiter=st.sampled_from(",;é"),
    null=st.sampled_from(["", "N", "x" * 45]),
)
def test_csv_lines_equal_plain_quoting(rows, constant, quoting, delimiter, null):
    def format_field(text, mode):
        if text is None:
            return null
        needs_quotes = text in ("", null) or set(text) & {*'"\r\n', delimiter}
        if mode == QUOTE_ALWAYS or (mode == QUOTE_IF_NEEDED and needs_quotes):
            return '"' + text.replace('"', '""') + '"'
        return text

    first, last = (to_string_array(["pad", *(row[index] for row in rows)])[1:] for index in (0, 1))

    lines = join_csv_lines([first, constant, last], delimiter, null, "\r\n", quoting)

    assert lines.to_pylist() == [
        delimiter.join(map(format_field, (row[0], constant, row[1]), quoting, strict=True)) + "\r\n"
        for row in rows
    ]

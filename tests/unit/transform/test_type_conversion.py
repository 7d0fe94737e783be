from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.errors import ConversionError
from bix_studio.rules.value_types import DataType, normalize_value
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.type_conversion import convert_column
from tests.support.rule_samples import datetimes_near_transitions, time_zones

# Valid and invalid values at the boundaries of the fast paths.
number_texts = st.one_of(
    st.from_regex(r"\A[-+ ]?\d{0,22}(\.\d{0,8})?([eE]-?\d{1,3})?\Z", alphabet="0159.-+eE "),
    st.from_regex(r"\A-?0{0,9}(\d{1,2}|9{15,38})(\.\d{0,3}0{0,30})?\Z", alphabet="019.-"),
)
date_parts = st.tuples(
    st.sampled_from(["0000", "0999", "1700", "1900", "2024", "2199", "9999"]),
    st.sampled_from(["00", "02", "04", "12"]),
    st.sampled_from(["00", "01", "29", "30", "31"]),
)
time_parts = st.sampled_from(
    [("00", "00", "00"), ("23", "59", "59"), ("24", "00", "00"), ("02", "30", "60")]
)
fractions = st.sampled_from(
    ["", ".0", ".120", ".120000", ".1234", ".123456", ".0000001", ".123456789"]
)
timestamp_texts = st.one_of(
    datetimes_near_transitions.map(str),
    datetimes_near_transitions.map(lambda timestamp: timestamp.isoformat(" ", "minutes")),
    st.from_regex(r"\A\d{11,14}\Z", alphabet="0189"),
    date_parts.map("".join),
    date_parts.map("-".join),
    time_parts.map("".join),
    time_parts.map(":".join),
    st.builds("{}T{}{} GMT".format, date_parts.map("".join), time_parts.map("".join), fractions),
    st.builds(
        "{}{}{}{}{}".format,
        date_parts.map("-".join),
        st.sampled_from("T "),
        time_parts.map(":".join) | time_parts.map(lambda parts: ":".join(parts[:2])),
        fractions,
        st.sampled_from(["", "Z", "+00", "-05:30", "+0130", "+14:00"]),
    ),
)
TYPES_WITH_STRATEGIES = [
    *(
        (DataType("decimal", precision=precision, scale=scale), number_texts)
        for precision in (None, 1, 3, 18, 50)
        for scale in (None, 0, 2, 3, 8, 29)
        if precision is None or (scale or 0) <= precision
    ),
    *((DataType("integer", precision=precision), number_texts) for precision in (None, 1, 25)),
    (DataType("double"), number_texts),
    (DataType("boolean"), st.sampled_from(["true", "false", "True", "1", "", "no"])),
    (DataType(length=2), st.text("aé😀 ", max_size=4)),
    (DataType("date"), timestamp_texts),
    (DataType("time"), timestamp_texts),
    *[(DataType("datetime"), timestamp_texts)] * 10,  # It has the most fast paths.
]


def normalize_each_value(texts, data_type, zone):
    values = []
    reasons = {}
    for row, text in enumerate(texts):
        try:
            values.append(None if text is None else normalize_value(text, data_type, zone))
        except ConversionError as error:
            values.append(None)
            reasons[row] = str(error)
    return values, reasons


@settings(max_examples=800)
@given(st.data(), st.sampled_from(TYPES_WITH_STRATEGIES), time_zones)
def test_convert_column_equals_normalize_value(data, type_with_strategy, zone):
    data_type, strategy = type_with_strategy
    texts = data.draw(st.lists(st.none() | strategy | strategy, max_size=8))
    array_with_offset = to_string_array(["padding", *texts])[1:]
    values, reasons = convert_column(array_with_offset, data_type, zone)
    assert (values.to_pylist(), reasons) == normalize_each_value(texts, data_type, zone)

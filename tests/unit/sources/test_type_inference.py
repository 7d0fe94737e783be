"""The type that is inferred from a property's values."""

from datetime import UTC

import numpy as np
import pytest

from bix_studio.rules.value_types import DataType
from bix_studio.sources.discovery.statistics import PathStatistics, add_scalars
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.type_conversion import convert_column


@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize(
    ("texts", "expected_type"),
    [
        (["123456789012.123456789", "1e-08"], "decimal"),
        (["123456789012.123456789", "1e-30"], "text"),
        (["0.30000000000000004", "1.2345678901234568e-05"], "double"),
        (["1.5", "1e300"], "double"),
        (["1.5", "1e-400"], "text"),
        (["0.12345678901234567890123"], "text"),
        (
            ["2025-01-01T10:00:00+02:00", "2025-01-01 10:00:00.5-0530", "2025-01-01T10:00Z"],
            "datetime",
        ),
        (["2025-01-01T10:00:00.1234567+02:00"], "text"),
        (["2025-01-01T10:00:00"], "text"),
    ],
)
def test_inferred_type_loses_no_digit(texts, expected_type, repeat_count):
    statistics = PathStatistics()
    values = to_string_array(texts * repeat_count)

    add_scalars([statistics], values, np.array([0, len(values)]))

    assert statistics.infer_type("value") == expected_type


def test_compact_minute_is_not_read_as_epoch_milliseconds():
    values, reasons = convert_column(
        to_string_array(["202501011200", "209999999999"]), DataType("datetime"), UTC
    )

    assert values.to_pylist() == [None, "1976-08-27T13:19:59.999Z"]
    assert "set format" in reasons[0]

import pytest
from hypothesis import given, settings

from bix_studio.errors import UsageError
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.filters import Interval, build_filter, build_predicate
from bix_studio.rules.logic import iter_leaves
from bix_studio.rules.model import Condition, Rule, SourceSettings
from bix_studio.rules.run_options import RunOptions
from tests.support.rule_samples import concatenate_fragments

DATE_FRAGMENTS = ["2024", "9999", "0001", "-", "12", "31", "01"]
TIME_FRAGMENTS = ["T", ":", ".000", " GMT", "+", "Z"]


@settings(max_examples=500)
@given(concatenate_fragments(*DATE_FRAGMENTS, *TIME_FRAGMENTS, "Last ", " Days", " ../x"))
def test_date_option_is_parsed_or_named_in_usage_error(text):
    rule = Rule(name="r", source=SourceSettings(time_zone="Pacific/Auckland"))
    try:
        case_filter = build_filter(
            rule, RunOptions(created_from=text, created_to=text), FilterContext()
        )
    except UsageError as error:
        assert str(error).startswith("-d")
    else:
        labels = [predicate.label for predicate in iter_leaves(case_filter)]
        assert labels == [f"-d {text}", f"-D {text}"]


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("is equal", Interval("2024-02-29", "2024-03-01", includes_high=False)),
        ("greater than", Interval(low="2024-03-01")),
        ("greater than or equal", Interval(low="2024-02-29")),
        ("less than", Interval(high="2024-02-29", includes_high=False)),
        ("less than or equal", Interval(high="2024-03-01", includes_high=False)),
    ],
)
def test_build_predicate_compares_with_whole_day(operator, expected):
    condition = Condition(property=".d", operator=operator, value="2024-02-29", type="date")
    assert build_predicate(Rule(name="r"), condition, FilterContext()).intervals == (expected,)


def test_build_predicate_rejects_list_for_ordering_operator():
    condition = Condition(property=".n", operator="less than", value=(1, 2))
    with pytest.raises(ValueError, match="requires one value; got 2"):
        build_predicate(Rule(name="r"), condition, FilterContext())

from hypothesis import given, settings
from hypothesis import strategies as st

from bix_studio.rules.property_path import GROUP, LIST, PathSegment, format_path, parse_path
from tests.support.rule_samples import concatenate_fragments

segments = st.builds(PathSegment, st.text(), st.sampled_from(["", LIST, GROUP]), st.just(""))


@given(st.lists(segments, max_size=4).map(tuple))
def test_format_path_round_trips_any_name(path):
    assert parse_path(format_path(path)) == path


@settings(max_examples=400)
@given(concatenate_fragments(".", "a", "()", "{}", '"', "\\", "(", "\\ud800"))
def test_parse_path_returns_path_or_raises_value_error(text):
    try:
        path = parse_path(text)
    except ValueError as error:
        assert str(error)
    else:
        assert parse_path(format_path(path)) == path

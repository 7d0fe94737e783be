"""Sample rules and Hypothesis strategies for the unit tests of rules, plans and transforms."""

from datetime import datetime, timedelta
from pathlib import Path

from hypothesis import strategies as st

from bix_studio.rules.model import Definition, Property, Rule
from bix_studio.rules.timestamps import parse_time_zone

RULE_FILE = Path("r.bix.toml")
COMMENTED_RULE_TEXT = """\
# Finance asked for this.
format = 1
name = "Claims"  # not "claims"

[source]
path = "cases.jsonl"

[definition]
output_format = "csv"  # the default, written explicitly
properties = [
  # the ID first
  { path = ".pyID" },
  { path = ".Total", type = "decimal" },  # in euros
  { path = ".Removed" },
]
"""

TRANSITION_DATES = [
    "2024-03-10",  # New York: forward
    "2024-11-03",  # New York: back
    "2018-11-04",  # Sao Paulo: forward at midnight
    "2018-02-18",  # Sao Paulo: back at midnight
    "2011-12-30",  # Apia: by a whole day
    "1972-01-07",  # Monrovia: by an offset with seconds
    "2050-03-13",  # New York: after the end of the zone's transition table
]
time_zones = st.sampled_from(
    ["UTC", "-05:30", "America/New_York", "America/Sao_Paulo", "Pacific/Apia", "Africa/Monrovia"]
).map(parse_time_zone)
datetimes_near_transitions = st.builds(
    lambda day, half_hours, seconds: (
        datetime.fromisoformat(day) + timedelta(minutes=30 * half_hours, seconds=seconds)
    ),
    st.sampled_from(TRANSITION_DATES),
    st.integers(-6, 26),
    st.sampled_from([-1, 0, 1]),
)


def concatenate_fragments(*fragments):
    """Return a strategy for text made of `fragments` and short arbitrary strings."""
    return st.lists(st.sampled_from(fragments) | st.text(max_size=2), max_size=12).map("".join)


def make_rule(*paths, value_type="text"):
    """Return a rule named "c" that selects `paths`."""
    properties = tuple(Property(path=path, type=value_type) for path in paths)
    return Rule(name="c", definition=Definition(properties=properties))

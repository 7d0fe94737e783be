"""What a rule expects of its files, and what reading them has revealed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from bix_studio.formatting import truncate_text
from bix_studio.rules.model import DEFAULT_KEY, Lookup, Rule, SourceSettings
from bix_studio.rules.property_path import CLASS_PATH, PropertyPath, parse_path, parse_records_path

MAX_LISTED_NAMES = 10


@dataclass
class ReadContext:
    """The input and the side results of reading files.

    Attributes:
        settings: The rule's `[source]` section.
        property_names: The top-level names that the rule reads. Empty while it is being generated.
        column_hints: Further names that identify a case or a header, but need not be present.
        is_scan: Whether every property is read, to discover them.
        is_one_file: Whether the source has no other file.
        notices: The names of the files that each message applies to, by message.
        omitted_names: The members and elements that lie outside the cases.
    """

    settings: SourceSettings = field(default_factory=SourceSettings)
    property_names: tuple[str, ...] = ()
    column_hints: tuple[str, ...] = ()
    is_scan: bool = False
    is_one_file: bool = False
    notices: dict[str, dict[str, None]] = field(default_factory=dict)
    omitted_names: dict[str, None] = field(default_factory=dict)

    @property
    def records_path(self) -> PropertyPath | None:
        """The parsed `records` setting, or None if the rule has none."""
        return parse_records_path(self.settings.records) if self.settings.records else None

    @property
    def prefers_tables(self) -> bool:
        """Whether the rule was made for CSV or XLSX files."""
        return bool(self.settings.delimiter or self.settings.sheet)

    def add_notice(self, message: str, file_name: str) -> None:
        """Record that `message` applies to `file_name`."""
        self.notices.setdefault(message, {})[file_name] = None

    def format_notices(self) -> list[str]:
        """Return one sentence for each message, with the names of its files."""
        notices = dict(self.notices)
        if self.is_scan and self.omitted_names:
            notices["Left out, because it is outside the cases"] = self.omitted_names
        return [f"{message}: {format_names(list(names))}." for message, names in notices.items()]


def create_read_context(rule: Rule, requested_paths: Sequence[PropertyPath]) -> ReadContext:
    """Return the context for reading `requested_paths`; only the class is a scan."""
    source = rule.source
    conditions = rule.filter_criteria.conditions
    path_texts = [selected.path for selected in rule.definition.properties]
    names = _list_root_names([*path_texts, *(condition.property for condition in conditions)])
    names += [name for name in source.key_names if "." not in name]
    lookup_names = _list_root_names(
        lookup.path for lookup in source.lookups if _is_top_level(lookup)
    )
    optional_names = {DEFAULT_KEY, CLASS_PATH[0].name}  # An envelope can supply them.
    requested_names = [path[0].name for path in requested_paths if path != CLASS_PATH]
    excluded_names = {*optional_names, *lookup_names}
    property_names = [name for name in names if name not in excluded_names]
    hints = [name for name in (*requested_names, *names) if name not in lookup_names]
    if rule.definition.class_:  # A file of another class fits, and the filter excludes its cases.
        hints.append(CLASS_PATH[0].name)
    return ReadContext(
        settings=source,
        property_names=tuple(dict.fromkeys(property_names)),
        column_hints=tuple(dict.fromkeys(hints).keys() - property_names),
        is_scan=set(requested_paths) == {CLASS_PATH},
    )


def _list_root_names(path_texts: Iterable[str]) -> list[str]:
    names = []
    for text in path_texts:
        with suppress(ValueError):  # The editor also scans the source of an invalid rule.
            names += [segment.name for segment in parse_path(text)[:1]]
    return names


def _is_top_level(lookup: Lookup) -> bool:
    with suppress(ValueError):
        return len(parse_path(lookup.path)) == 1
    return False


def format_names(names: list[str], max_count: int = MAX_LISTED_NAMES) -> str:
    """Return the first `max_count` of `names` as a list in a message, and a count of the rest."""
    text = ", ".join(truncate_text(name, 120) for name in names[:max_count])
    return f"{text} and {len(names) - max_count:,} more" if len(names) > max_count else text

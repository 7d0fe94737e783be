"""The rule that the New Rule wizard generates from a source, before it is saved."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bix_studio.errors import UsageError
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.rules.model import Rule
from bix_studio.ui.tasks import TaskHandle
lazy from bix_studio.engine.design import rule_generation

if TYPE_CHECKING:  # Not `lazy`: @dataclass evaluates annotations, which would import the module.
    from bix_studio.sources.discovery.discover import DiscoveryResult

MAX_LISTED_CLASSES = 200
DRAFT_NAME = "rule"  # The draft's file stem, and so the prefix of its table names.


@dataclass(frozen=True)
class RuleDraft:
    """The result of scanning a source. `rule` is None until there is a table to scan."""

    table_names: list[str] | None = None  # None for a source without tables.
    rule: Rule | None = None
    discovery: DiscoveryResult | None = None
    key_description: str = ""


def generate_draft(
    handle: TaskHandle,
    *,
    location: str,
    directory: Path,
    table: str | None,
    class_name: str | None,
    source_settings: dict[str, Any],
) -> RuleDraft:
    """Scan `location`. Return a draft without a rule if the user must select the table."""

    def report_progress(scanned_count: int, fraction_done: float) -> None:
        handle.check_cancelled(f"Scanning: {scanned_count:,} cases…")

    file = directory / f"{DRAFT_NAME}{RULE_FILE_SUFFIX}"
    source = rule_generation.parse_source_location(location, file)
    rule = rule_generation.create_blank_rule(file, replace(source, table=table, **source_settings))
    rule = replace(rule, definition=replace(rule.definition, class_=class_name))
    table_names = rule_generation.list_source_tables(rule)
    try:
        rule, discovery = rule_generation.generate_rule(
            rule, key_is_given=False, scan_all=False, on_progress=report_progress
        )
    except UsageError:
        if table_names is not None and not (table or rule.source.query):
            return RuleDraft(table_names)
        raise
    return RuleDraft(table_names, rule, discovery, rule_generation.describe_key(rule, discovery))


def list_classes(draft: RuleDraft) -> list[str]:
    """Return the classes of a draft that is not limited to one, the most frequent first."""
    if not (draft.rule and draft.discovery) or draft.rule.definition.class_:
        return []
    counts = draft.discovery.class_counts.most_common(MAX_LISTED_CLASSES)
    return [class_name for class_name, _ in counts if class_name]


def may_have_other_cases(draft: RuleDraft) -> bool:
    """Return whether the source may have a case that is of none of `list_classes(draft)`."""
    assert draft.discovery
    counts = draft.discovery.class_counts
    is_complete = draft.discovery.has_exact_class_counts
    return not is_complete or sum(counts[name] for name in list_classes(draft)) < counts.total()

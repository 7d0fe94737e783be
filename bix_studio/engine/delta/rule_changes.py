"""Finds the rule changes that the unchanged cases of a delta's destination do not reflect."""

from dataclasses import replace
from pathlib import Path

from bix_studio.rules.condition_edits import remove_inferred_types
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.logic import LeafNode, parse_logic, substitute_leaves
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.output_formats import get_output_format
from bix_studio.rules.property_path import format_path, parse_path
from bix_studio.state import runs
from bix_studio.state.runs import RunRecord


def get_backfill_reason(rule: Rule, state_key: str, *, fills_values: bool = False) -> str | None:
    """Describe a change of `rule` that the destination's unchanged cases do not reflect.

    With `fills_values`, the current run corrects the values, so only the filter is compared.
    """
    complete_run = runs.find_last_complete_delta(rule.identity, state_key)
    if complete_run is None:
        return None
    # A change that has been undone still affected the runs in between.
    earlier_runs = runs.list_rule_versions_since(complete_run)
    value_runs = earlier_runs
    if get_output_format(rule).is_database:  # Every delta fills in the values of a database.
        value_runs = earlier_runs[:1]
    for value_run in value_runs:
        if not fills_values and (reason := _describe_new_values(rule, value_run)):
            return reason
    earlier_rules = (remove_inferred_types(_load_rule(run), rule) for run in earlier_runs)
    if any(_describe_filter(rule) != _describe_filter(earlier) for earlier in earlier_rules):
        return "The filter has changed"
    return None


def _load_rule(record: RunRecord) -> Rule:
    return parse_rule(runs.load_rule_text(record), Path(record.rule_file))


def _describe_new_values(rule: Rule, baseline_run: RunRecord) -> str | None:
    baseline = remove_inferred_types(_load_rule(baseline_run), rule)
    known_properties = set(map(_describe_property, baseline.definition.properties))
    added_paths = sorted(
        selected.path
        for selected in rule.definition.properties
        if _describe_property(selected) not in known_properties
    )
    if len(added_paths) > 1:
        return f"The rule has gained {added_paths[0]} and {len(added_paths) - 1} more"
    if added_paths:
        return f"The rule has gained {added_paths[0]}"
    if _describe_shaping(rule) != _describe_shaping(baseline):
        return "The rule's lookups, row filters or calculated columns have changed"
    return None


def describe_value_settings(rule: Rule) -> str:
    """Return text that changes with any setting that determines a case's output rows."""
    source = rule.source
    definition = replace(rule.definition, class_=None, class_group=False)
    source_settings = (source.lists, source.lookups, source.document, source.time_zone)
    return ascii([definition, rule.filter_criteria.row_filters, source_settings])


def _describe_property(selected: Property) -> str:
    """Column names and sizes do not affect a delivered value."""
    path = format_path(parse_path(selected.path))
    return ascii(replace(selected, path=path, column=None, length=None, precision=None, scale=None))


def _describe_shaping(rule: Rule) -> list[object]:
    return [
        rule.source.lookups,
        rule.filter_criteria.row_filters,
        rule.definition.calculated_columns,
    ]


def _describe_filter(rule: Rule) -> str:
    """Return text that follows the filter's meaning: labels are replaced by their conditions."""
    criteria = rule.filter_criteria
    conditions = [
        (condition.label.upper(), ascii(replace(condition, label="")))
        for condition in criteria.conditions
    ]
    expression: object = sorted(text for _, text in conditions)
    if criteria.logic.strip():
        texts_by_label = dict(conditions)
        expression = substitute_leaves(
            parse_logic(criteria.logic), lambda label: LeafNode(texts_by_label.get(label, label))
        )
    definition = rule.definition
    class_settings = (definition.class_, definition.class_group, criteria.skip_standard_filters)
    time_zone = rule.filter_time_zone if conditions else None
    return ascii([class_settings, expression, time_zone, (rule.source.query or "").split()])

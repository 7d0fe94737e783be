"""Remedies for rejects, and warnings about paths that the source does not have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from bix_studio.errors import ValidationIssue
from bix_studio.outputs.formats.xml import ILLEGAL_CHARACTER_REASON
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.dependent_settings import keep_condition_types
from bix_studio.rules import edits
from bix_studio.rules.model import Property, Rule
from bix_studio.rules.path_edits import move_paths
from bix_studio.rules.property_path import (
    PropertyPath,
    format_path,
    get_segment_names,
    get_source_path,
    parse_path,
)
from bix_studio.rules.remedies import Remedy, RemedyAction, create_setting_remedy
from bix_studio.rules.shaping_edits import get_selection_source, replace_property
from bix_studio.rules.value_types import NUMERIC_TYPES, TEXT_TYPES
from bix_studio.transform.batch import OVERSIZED_DOCUMENT
from bix_studio.transform.decoding.documents import NOT_UTF8
lazy from bix_studio.sources.discovery.discover import DiscoveryResult

MAX_SUGGESTED_PATHS = 5  # Each suggestion compares a path with every discovered one.
_FIELDS_BY_REJECT_REASON = {
    NOT_UTF8: "source.encoding",
    ILLEGAL_CHARACTER_REASON: "file_specification.illegal_characters",
    OVERSIZED_DOCUMENT.reason: "source.records",
}


class Diagnostic(NamedTuple):
    """An issue, and the remedy that fixes it in one step if there is one."""

    issue: ValidationIssue
    remedy: Remedy | None = None


def suggest_reject_remedies(rule: Rule, path_text: str, reason: str) -> list[Remedy]:
    """Return the remedies for the cases that the value at `path_text` rejects with `reason`."""
    remedies = list(map(create_setting_remedy, _iter_reject_fields(rule, path_text, reason)))
    path = get_source_path(edits.try_parse_path(path_text) or ())
    for index, selected in enumerate(rule.definition.properties):
        if path and get_selection_source(selected) == path:
            remedies += [
                Remedy(
                    label,
                    RemedyAction.EDIT_RULE,
                    value=partial(_relax_property, old=selected, new=new),
                )
                for label, new in _iter_relaxed_properties(selected)
            ]
            field = f"definition.properties[{index}]"
            return [*remedies, Remedy("Show Property", RemedyAction.SHOW_SETTING, field)]
    return remedies


def find_unknown_paths(rule: Rule, discovery: DiscoveryResult) -> list[Diagnostic]:
    """Return a warning for each selected or filtered path that no scanned case has."""
    if not discovery.root.page_count:
        return []
    discovered = list(discovery.iter_leaves(edits.get_mode_overrides(rule)))
    leaves = [leaf.path for leaf in discovered]
    known_names = {
        get_segment_names(path[:depth]) for path in leaves for depth in range(1, len(path) + 1)
    }
    column_names = {_get_folded_names(leaf.path) for leaf in discovered if leaf.from_column}
    lookup_names = [
        _get_folded_names(edits.try_parse_path(lookup.path) or ()) for lookup in rule.source.lookups
    ]
    diagnostics: list[Diagnostic] = []
    for field, text in _iter_path_fields(rule):
        path = edits.try_parse_path(text) or ()
        if get_segment_names(path) in known_names:
            continue
        names = _get_folded_names(path)
        is_in_lookup = any(names[: len(prefix)] == prefix for prefix in lookup_names)
        if not names or names in column_names or is_in_lookup:
            continue
        message = f"No scanned case has {text}."
        candidates = leaves if len(diagnostics) < MAX_SUGGESTED_PATHS else []
        if suggestion := _suggest_path(text, candidates):
            issue = ValidationIssue(field, message, f"Did you mean {suggestion}?")
            fix_path = partial(_replace_path, old_path=text, new_path=suggestion)
            remedy = Remedy(f"Use {suggestion}", RemedyAction.EDIT_RULE, value=fix_path)
            diagnostics.append(Diagnostic(issue, remedy))
        else:
            diagnostics.append(Diagnostic(ValidationIssue(field, message, "Check its spelling.")))
    return diagnostics


def _iter_reject_fields(rule: Rule, path_text: str, reason: str) -> Iterator[str]:
    """Yield the settings, other than the property itself, that may have caused the rejects."""
    if reason in _FIELDS_BY_REJECT_REASON:
        yield _FIELDS_BY_REJECT_REASON[reason]
    elif rule.source.delimiter and any(
        selected.path == path_text and selected.type in NUMERIC_TYPES
        for selected in rule.definition.properties
    ):
        yield "source.decimal_separator"


def _iter_relaxed_properties(selected: Property) -> Iterator[tuple[str, Property]]:
    if selected.type not in TEXT_TYPES:
        yield "Read as Text", edits.change_property_type(selected, "text")
    elif selected.length:
        yield "Remove Length Limit", replace(selected, length=None)
    if selected.on_error != "reject":
        return
    if selected.length:
        yield "Truncate", replace(selected, on_error="truncate")
    else:
        yield "Write Null Instead", replace(selected, on_error="null")


def _relax_property(rule: Rule, old: Property, new: Property) -> Rule:
    """Replace `old` with `new`. Conditions keep their types: only the output should change."""
    new_rule = replace_property(rule, old, new)
    if new.type == old.type:
        return new_rule
    other_properties = (selected for selected in rule.definition.properties if selected != old)
    rule_without_old = edits.replace_properties(rule, other_properties)
    criteria = keep_condition_types(rule, rule_without_old, FilterContext()).filter_criteria
    return replace(new_rule, filter_criteria=criteria)


def _get_folded_names(path: PropertyPath) -> tuple[str, ...]:
    """Return the segment names. A table's column, unlike a document's member, ignores case."""
    return tuple(segment.name.casefold() for segment in path)


def _iter_path_fields(rule: Rule) -> Iterator[tuple[str, str]]:
    for index, selected in enumerate(rule.definition.properties):
        yield f"definition.properties[{index}].path", selected.path
    for index, condition in enumerate(rule.filter_criteria.conditions):
        yield f"filter_criteria.conditions[{index}].property", condition.property


def _suggest_path(text: str, candidates: Sequence[PropertyPath]) -> str | None:
    matches = get_close_matches(text, list(map(format_path, candidates)), n=1, cutoff=0.8)
    return matches[0] if matches else None


def _replace_path(rule: Rule, old_path: str, new_path: str) -> Rule:
    rule = move_paths(rule, parse_path(old_path), parse_path(new_path))
    return edits.replace_properties(rule, dict.fromkeys(rule.definition.properties))

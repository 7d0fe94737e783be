"""Generates a runnable rule from a file, directory, database or saved connection."""

import math
import re
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bix_studio.engine.all_properties import add_discovered_properties, list_selected_paths
from bix_studio.engine.endpoints import create_source_context, get_source_kind, open_source
from bix_studio.engine.execution.parallel_scan import create_parallel_scan_executor
from bix_studio.errors import BixError, RuleError, UsageError
from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_source_option
from bix_studio.plan.filters import build_class_filter
from bix_studio.plan.selections import get_default_column_name, iter_copied_paths
from bix_studio.plan.tables import build_plan, pin_generated_names
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.rules.model import DEFAULT_KEY, Rule, SourceSettings
from bix_studio.rules.profiles import apply_profile
from bix_studio.rules.property_path import (
    PathSegment,
    format_path,
    get_segment_names,
    get_table_path,
    parse_path,
)
from bix_studio.rules.serializer import to_toml_data
from bix_studio.sources.discovery.discover import (
    DiscoveryResult,
    ScanProgressCallback,
    discover_properties,
)
from bix_studio.sources.discovery.inference import DiscoveredProperty
from bix_studio.sources.discovery.shapes import remove_namespaces
from bix_studio.sources.errors import SourceEncodingError
from bix_studio.sources.kind import require_valid_settings
from bix_studio.sources.location import parse_location, to_relative_path
from bix_studio.sources.registry import find_source_kind
from bix_studio.state.connections import list_saved_connections
from bix_studio.transform.decoding.clipboard_xml import TEXT_MEMBER
from bix_studio.transform.decoding.documents import NOT_UTF8

FULL_SCAN_MAX_BYTES = 2 * 2**30
MAX_LISTED_CLASSES = 20


def create_blank_rule(file: Path, source: SourceSettings) -> Rule:
    """Create a rule without properties, named after `file`."""
    name = file.name.removesuffix(RULE_FILE_SUFFIX).removesuffix(".toml") or "Extract"
    return Rule(name=name, id=uuid.uuid4().hex, source=source, file=file.absolute())


def parse_source_location(location: str, rule_file: Path) -> SourceSettings:
    """Return the source settings for a path, a URL or the name of a saved connection."""
    connection_names = [connection.name for connection in list_saved_connections()]
    return parse_location(location, rule_file, connection_names)


def relocate_rule(rule: Rule, file: Path) -> Rule:
    """Return `rule` as stored in `file`, with its input paths adjusted to the new directory."""
    profiles = dict(rule.profiles)
    for name, sections in rule.profiles.items():
        if overrides := sections.get("source"):
            with suppress(RuleError):  # An invalid profile is left for the user to correct.
                settings = to_toml_data(_relocate_source(apply_profile(rule, name), file))
                overrides = {key: settings.get(key, value) for key, value in overrides.items()}
                profiles[name] = {**sections, "source": overrides}
    return replace(rule, source=_relocate_source(rule, file), profiles=profiles, file=file)


def _relocate_source(rule: Rule, file: Path) -> SourceSettings:
    settings = rule.source
    kind = find_source_kind(settings)
    if local_path := kind.get_local_path(settings):
        new_path = to_relative_path(rule.resolve_path(local_path), file)
        settings = kind.replace_local_path(settings, new_path)
    lookups = tuple(
        replace(lookup, file=lookup.file and to_relative_path(rule.resolve_path(lookup.file), file))
        for lookup in settings.lookups
    )
    return replace(settings, lookups=lookups)


def list_source_tables(rule: Rule) -> list[str] | None:
    """Return the source's table names, or None if its kind needs no table or data view."""
    return get_source_kind(rule).list_tables(create_source_context(rule))


def infer_source_settings(rule: Rule, *, key_is_given: bool = False) -> Rule:
    """Return `rule` with its table, key, document and child tables, or its records path, set."""
    context = create_source_context(rule)
    settings = get_source_kind(rule).infer_settings(context, key_is_given=key_is_given)
    return replace(rule, source=settings)


def discover_rule_properties(
    rule: Rule,
    *,
    full_scan_max_bytes: float = FULL_SCAN_MAX_BYTES,
    max_class_scan_cases: float = math.inf,
    on_progress: ScanProgressCallback = lambda scanned_count, fraction_done: None,
) -> DiscoveryResult:
    """Scan the cases of the rule's class and its subclasses; sample a larger source."""
    require_valid_settings(rule.source)
    if not rule.definition.properties:  # `apply_discovery` decides whether the class is a group.
        rule = replace(rule, definition=replace(rule.definition, class_group=True))
    with open_source(rule) as source:
        return discover_properties(
            source,
            build_class_filter(rule, subclasses=True),
            class_name=rule.definition.class_,
            known_paths=list_selected_paths(rule),
            full_scan_max_bytes=full_scan_max_bytes,
            max_class_scan_cases=max_class_scan_cases,
            on_progress=on_progress,
            executor=create_parallel_scan_executor(),
        )


def is_type_reliable(discovered: DiscoveredProperty, discovery: DiscoveryResult) -> bool:
    """Return whether the inferred type fits every case, which a sample alone cannot show."""
    return (
        discovery.is_complete
        or discovered.from_column
        or bool(re.fullmatch(r"px\w+DateTime", discovered.path[-1].name))
    )


def apply_discovery(rule: Rule, discovery: DiscoveryResult, *, key_is_given: bool = False) -> Rule:
    """Return `rule` with every discovered property, and the inferred key, class and watermark."""
    _require_readable_cases(discovery)
    _require_matching_class(rule, discovery)
    kind = find_source_kind(rule.source)
    if kind.has_key_in_documents:
        if key_is_given and discovery.root.page_count:
            rule = _resolve_key_names(rule, discovery)
        elif DEFAULT_KEY not in discovery.root.members and discovery.key_candidates:
            rule = replace(rule, source=replace(rule.source, key=discovery.key_candidates[0]))
    knows_all_classes = discovery.is_complete or (
        kind.counts_all_classes and (rule.source.table or rule.source.query)
    )
    if not rule.definition.class_ and len(discovery.class_counts) == 1 and knows_all_classes:
        (class_name,) = discovery.class_counts
        rule = replace(rule, definition=replace(rule.definition, class_=class_name or None))
    elif _is_class_group(rule.definition.class_, discovery):
        rule = replace(rule, definition=replace(rule.definition, class_group=True))
    if watermark_path := discovery.suggest_watermark():
        criteria = replace(rule.filter_criteria, watermark=format_path(watermark_path))
        rule = replace(rule, filter_criteria=criteria)
    # A child table's join columns only repeat its parent's values.
    copied_paths = {copy for _, copy in iter_copied_paths(rule.source)}
    rule = add_discovered_properties(
        rule,
        (leaf for leaf in discovery.iter_leaves() if leaf.path not in copied_paths),
        use_inferred_type=lambda discovered: is_type_reliable(discovered, discovery),
    )
    return pin_generated_names(_simplify_xml_names(rule))


def _simplify_xml_names(rule: Rule) -> Rule:
    """Name the column of `.who.#text` `who`, and shorten the namespaces in generated names."""
    properties = []
    for selected in rule.definition.properties:
        path = parse_path(selected.path)
        has_text = len(path) > 1 and path[-1] == PathSegment(TEXT_MEMBER)
        column = remove_namespaces(get_default_column_name(path[:-1] if has_text else path))
        is_renamed = column != get_default_column_name(path)
        properties.append(replace(selected, column=column) if is_renamed else selected)
    definition = replace(rule.definition, properties=tuple(properties))
    plan = build_plan(replace(rule, definition=definition))
    columns = {column.selection: column.name for column in plan.value_columns}
    unique_properties = (
        replace(selected, column=columns.get(selected)) if selected.column else selected
        for selected in properties
    )
    tables = {
        format_path(table.path): remove_namespaces(table.name)
        for table in plan.tables
        if any(segment.name.startswith("{") for segment in table.path)
    }
    definition = replace(
        definition, properties=tuple(unique_properties), tables=tables | definition.tables
    )
    return replace(rule, definition=definition)


def _is_class_group(class_name: str | None, discovery: DiscoveryResult) -> bool:
    """Return whether the scan for `class_name` covered cases of other classes."""
    if not class_name or not discovery.class_counts:
        return False
    has_subclasses = any(name.startswith(f"{class_name}-") for name in discovery.class_counts)
    return has_subclasses or discovery.root.page_count > discovery.class_counts[class_name]


def _require_readable_cases(discovery: DiscoveryResult) -> None:
    """Raise if a JSON case is in the wrong encoding, or if no case could be read."""
    if NOT_UTF8 in discovery.unreadable_counts:
        reason = NOT_UTF8
    elif discovery.unreadable_counts and not discovery.root.page_count:
        reason = next(iter(discovery.unreadable_counts))
    else:
        return
    message = f"The source's cases cannot be read: {reason}."
    if discovery.has_encoding_errors:
        raise SourceEncodingError(
            message, Message(t"For a file's encoding, use {name_source_option('--encoding')}.")
        )
    raise BixError(message)


def _require_matching_class(rule: Rule, discovery: DiscoveryResult) -> None:
    class_name = rule.definition.class_
    if class_name and discovery.class_counts and not discovery.root.page_count:
        known_classes = [name for name in discovery.class_counts if name]
        class_list = ", ".join(known_classes[:MAX_LISTED_CLASSES]) or "none"
        raise UsageError(
            f"No case has the class {class_name}.",
            suggest_names(class_name, known_classes) or f"The classes are: {class_list}.",
        )


def _resolve_key_names(rule: Rule, discovery: DiscoveryResult) -> Rule:
    """Return `rule` with each given key name as the scan found it. Raises UsageError if absent."""
    known_names = _list_key_names(discovery)
    key_names = []
    for given_name in rule.source.key_names:
        # A MongoDB wrapper such as `_id.$oid` is read as the value in it.
        candidates = (given_name, re.sub(r"^\.|\.\$\w+$", "", given_name))
        key_name = next((name for name in candidates if name in {*known_names, DEFAULT_KEY}), None)
        if key_name is None:
            raise UsageError(
                f"No case has the property {given_name}, as a single value.",
                suggest_names(given_name, known_names) or "Choose another key.",
            )
        key_names.append(key_name)
    key = tuple(key_names) if len(key_names) > 1 else key_names[0]
    return replace(rule, source=replace(rule.source, key=key))


def _list_key_names(discovery: DiscoveryResult) -> list[str]:
    """Return the names of the single values of a case; `customer.id` for one in a page."""
    names = [name for name, member in discovery.root.members.items() if member.scalar_count]
    names += [
        ".".join(get_segment_names(leaf.path))
        for leaf in discovery.iter_leaves()
        if not get_table_path(leaf.path)
    ]
    return names


def describe_key(rule: Rule, discovery: DiscoveryResult) -> str:
    """Describe the rule's key for display."""
    key_names = rule.source.key_names
    known_names = {*_list_key_names(discovery), *discovery.key_candidates}
    if find_source_kind(rule.source).has_key_in_documents and not set(key_names) <= known_names:
        return "each case's file and position, as no property is unique"
    return ", ".join(key_names)


def generate_rule(
    rule: Rule, *, key_is_given: bool, scan_all: bool, on_progress: ScanProgressCallback
) -> tuple[Rule, DiscoveryResult]:
    """Complete a blank rule from its source. Returns the rule and the scan that it is based on."""
    rule = infer_source_settings(rule, key_is_given=key_is_given)
    discovery = discover_rule_properties(
        rule,
        full_scan_max_bytes=math.inf if scan_all else FULL_SCAN_MAX_BYTES,
        on_progress=on_progress,
    )
    rule = apply_discovery(rule, discovery, key_is_given=key_is_given)
    rule, notices = find_source_kind(rule.source).refine_rule(
        rule, discovery, check_cancelled=lambda: on_progress(discovery.scanned_count, 1)
    )
    return rule, replace(discovery, notices=[*discovery.notices, *notices])

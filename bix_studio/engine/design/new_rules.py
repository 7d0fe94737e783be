"""Derives one rule for each class from a draft, and saves new rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bix_studio.engine.design.rule_generation import (
    apply_discovery,
    create_blank_rule,
    discover_rule_properties,
    relocate_rule,
)
from bix_studio.errors import UsageError
from bix_studio.plan.columns import UniqueNameAllocator
from bix_studio.rules.edits import set_field
from bix_studio.rules.file_names import sanitize_file_name
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.rules.model import Condition, Rule
from bix_studio.rules.output_directory import assign_own_directory
from bix_studio.rules.property_path import CLASS_PATH, format_path
from bix_studio.rules.writer import save_rule


def generate_class_rules(
    draft: Rule,
    class_names: Sequence[str],
    on_progress: Callable[[str], None],
    *,
    has_other_cases: bool,
) -> dict[str, Rule]:
    """Return a rule on the source of `draft` for each class, with that class's properties.

    The keys are rule names: the classes without their common leading parts. `on_progress` receives
    a status text or "", and may raise to cancel. With `has_other_cases`, a last rule takes every
    case whose class is missing or is not one of `class_names`.
    """
    prefix = class_names[0]
    while not all(name.startswith(prefix) and name != prefix for name in class_names):
        prefix = "".join(prefix.removesuffix("-").rpartition("-")[:2])
    names = UniqueNameAllocator()
    rules = {}
    for class_name in class_names:
        on_progress(f"Scanning {class_name}…")
        rule = create_blank_rule(draft.file, draft.source)
        rule = set_field(rule, "definition.class_", class_name)
        discovery = discover_rule_properties(rule, on_progress=lambda *_: on_progress(""))
        rule = apply_discovery(rule, discovery, key_is_given=True)
        # A subclass has its own rule, so this one must not extract its cases too.
        rule = set_field(rule, "definition.class_group", False)
        rules[names.allocate_name(sanitize_file_name(class_name.removeprefix(prefix)))] = rule
    if has_other_cases:
        class_path = format_path(CLASS_PATH)
        conditions = (
            Condition(
                label="A", property=class_path, operator="is not equal", value=tuple(class_names)
            ),
            Condition(label="B", property=class_path, operator="is null"),
        )
        criteria = replace(draft.filter_criteria, conditions=conditions, logic="A OR B")
        rules[names.allocate_name("Other classes")] = replace(draft, filter_criteria=criteria)
    return rules


def save_new_rules(rules_by_name: Mapping[str, Rule], directory: Path) -> list[Path]:
    """Save each rule in `directory` with its own output directory, unless any file exists."""
    files = [directory / f"{sanitize_file_name(name)}{RULE_FILE_SUFFIX}" for name in rules_by_name]
    for file in files:
        if file.exists():
            raise UsageError(f"{file} already exists.", "Choose another rule name or directory.")
    for file, (name, rule) in zip(files, rules_by_name.items(), strict=True):
        save_rule(assign_own_directory(replace(relocate_rule(rule, file), name=name)))
    return files

"""Describes the differences between two versions of a rule, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

from bix_studio.formatting import truncate_text
from bix_studio.rules.condition_edits import remove_inferred_types
from bix_studio.rules.edits import set_field
from bix_studio.rules.model import Condition, Rule, get_toml_key
from bix_studio.rules.profiles import list_replaced_keys
from bix_studio.rules.setting_labels import (
    SECTION_LABELS,
    describe_field,
    get_item_label,
    get_setting_label,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_IDENTITY_FIELDS = ("id", "file", "format")


def describe_rule_changes(old: Rule, new: Rule) -> list[str]:
    """Return one sentence for each setting, property or condition that differs."""
    old = remove_inferred_types(old, new)
    if new.definition.all_properties and not old.definition.all_properties:
        # A run stores Get All Properties as the list that it found, which is not a user's edit.
        selected_paths = {selected.path for selected in new.definition.properties}
        properties = tuple(
            item for item in old.definition.properties if item.path in selected_paths
        )
        if len(properties) < len(old.definition.properties):
            definition = replace(old.definition, all_properties=True, properties=properties)
            old = replace(old, definition=definition)
    return list(_describe_fields(old, new, owner=""))


def restore_rule(current: Rule, earlier: Rule, profile_name: str | None = None) -> Rule:
    """Return the settings of `earlier` with the identity of `current`, and so with its history.

    If `earlier` ran under a profile, the settings that the profile overrides are not restored.
    """
    rule = replace(earlier, id=current.id, file=current.file)
    if profile_name is None:
        return rule
    for section_name, overrides in current.profiles.get(profile_name, {}).items():
        section = getattr(current, section_name)
        replaced_keys = list_replaced_keys(overrides)
        for field in fields(section):
            if get_toml_key(field.name) in replaced_keys:
                rule = set_field(rule, f"{section_name}.{field.name}", getattr(section, field.name))
    return replace(rule, profiles=current.profiles)


def _describe_fields(old: DataclassInstance, new: DataclassInstance, owner: str) -> Iterator[str]:
    for field in fields(old):
        old_value = getattr(old, field.name)
        new_value = getattr(new, field.name)
        if old_value == new_value or (not owner and field.name in _IDENTITY_FIELDS):
            continue
        label = get_setting_label(field.name)
        if is_dataclass(old_value) and is_dataclass(new_value):
            yield from _describe_fields(
                getattr(old, field.name),
                getattr(new, field.name),
                owner=SECTION_LABELS.get(field.name, label),
            )
        elif field.name == "profiles":
            yield from _describe_profiles(old_value, new_value)
        elif _is_item_list(old_value) or _is_item_list(new_value):
            yield from _describe_items(field.name, old_value, new_value, owner)
        else:
            subject = f"{owner}: {label}" if owner else label
            yield from _describe_value(subject, old_value, new_value)


def _describe_profiles(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in old | new:
        if name not in old or name not in new:
            yield f"Profile {name} was {'added' if name in new else 'removed'}."
            continue
        for section in old[name] | new[name]:
            old_settings = old[name].get(section, {})
            new_settings = new[name].get(section, {})
            for key in old_settings | new_settings:
                if old_settings.get(key) != new_settings.get(key):
                    subject = f"Profile {name}: {describe_field(f'{section}.{key}')}"
                    yield from _describe_value(
                        subject, old_settings.get(key), new_settings.get(key)
                    )


def _describe_value(subject: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if old.get(key) != new.get(key):
                yield from _describe_value(f"{subject} for {key}", old.get(key), new.get(key))
    elif isinstance(old, bool) and isinstance(new, bool):
        yield f"{subject} was turned {'on' if new else 'off'}."
    elif old in (None, "", ()):
        yield f"{subject} was set to {_format_value(new)}."
    elif new in (None, "", ()):
        yield f"{subject} was cleared; it was {_format_value(old)}."
    else:
        yield f"{subject} changed from {_format_value(old)} to {_format_value(new)}."


def _describe_items(
    list_name: str,
    old_items: Sequence[DataclassInstance],
    new_items: Sequence[DataclassInstance],
    owner: str,
) -> Iterator[str]:
    prefix = "" if owner in SECTION_LABELS.values() else f"{owner}: "
    old_by_key = _index_items(list_name, old_items)
    new_by_key = _index_items(list_name, new_items)
    for key, item in (old_by_key | new_by_key).items():
        label = prefix + key[0]
        if key not in new_by_key:
            yield f"{label} was removed{_format_item_details(item)}."
        elif key not in old_by_key:
            yield f"{label} was added{_format_item_details(item)}."
        else:
            yield from _describe_fields(old_by_key[key], item, owner=label)
    old_order = [key for key in old_by_key if key in new_by_key]
    if old_order != [key for key in new_by_key if key in old_by_key]:
        yield f"{prefix}The order of the {get_setting_label(list_name).lower()} changed."


def _index_items(
    list_name: str, items: Sequence[DataclassInstance]
) -> dict[tuple[str, int], DataclassInstance]:
    """Key `items` by label and occurrence, since one path can be selected several times."""
    occurrence_counts = Counter[str]()
    items_by_key = {}
    for item in items:
        label = get_item_label(list_name, item)
        occurrence_counts[label] += 1
        items_by_key[label, occurrence_counts[label]] = item
    return items_by_key


def _is_item_list(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and is_dataclass(value[0])


def _format_item_details(item: object) -> str:
    if not isinstance(item, Condition):
        return ""
    value = "" if item.value is None else f" {_format_value(item.value)}"
    return f": {item.property} {item.operator}{value}"


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_format_value, value))
    return f"“{truncate_text(value, 80)}”" if isinstance(value, str) else str(value)

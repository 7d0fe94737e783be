"""Finds the paths of a rule that occur in no scanned case, and so may be misspelt."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from bix_studio.formatting import suggest_names
from bix_studio.plan.decisive_paths import list_decisive_paths
from bix_studio.rules.edits import get_mode_overrides
from bix_studio.rules.model import DEFAULT_KEY, Rule
from bix_studio.rules.property_path import (
    CLASS_PATH,
    PropertyPath,
    format_path,
    get_segment_names,
    get_source_path,
    parse_path,
)
from bix_studio.sources.discovery.discover import DiscoveryResult
from bix_studio.sources.discovery.inference import DiscoveredProperty

MAX_MISTYPED_CHARACTERS = 2

type _Names = tuple[str, ...]


class AbsentPath(NamedTuple):
    """A path of the rule that no scanned case has."""

    path: PropertyPath
    suggestion: str  # A sentence with the similar names that cases have, or "".
    is_mistyped: bool  # A name in the cases differs by at most MAX_MISTYPED_CHARACTERS.
    has_parent: bool  # Only the last name of the path is absent.

    def describe(self, coverage: str) -> str:
        """Return a sentence about the path, given a noun phrase for the scanned cases."""
        scope = coverage.replace("all", "any of the")
        return f"{format_path(self.path)} is not in {scope}. {self.suggestion}".strip()


def find_absent_paths(rule: Rule, discovery: DiscoveryResult) -> list[AbsentPath]:
    """Return the paths that a valid rule reads and that `discovery` did not find."""
    if not discovery.scanned_count or discovery.has_binary_documents:
        return []
    known_names = set(_iter_names(discovery.build_tree(get_mode_overrides(rule))))
    decisive_paths = list_decisive_paths(rule)
    selected_paths = [
        get_source_path(parse_path(selected.path)) for selected in rule.definition.properties
    ]
    # The scan does not see the contents of these.
    opaque_names = {(DEFAULT_KEY,), get_segment_names(CLASS_PATH)}
    opaque_names.update(get_segment_names(leaf.path) for leaf in discovery.iter_leaves())
    opaque_names.update(get_segment_names(parse_path(page.path)) for page in rule.source.lookups)
    selected_names = {
        prefix for path in selected_paths for prefix in _list_prefixes(get_segment_names(path))
    }
    folded_names = {_fold_names(names, rule) for names in known_names}
    absent_paths = []
    for path in dict.fromkeys([*selected_paths, *decisive_paths]):
        names = get_segment_names(path)
        prefixes = _list_prefixes(names)
        if _fold_names(names, rule) in folded_names or not opaque_names.isdisjoint(prefixes):
            continue
        if is_optional_path(rule, path):
            continue
        missing = next((prefix for prefix in prefixes if prefix not in known_names), names)
        # Nobody selects one property under two spellings, but a filter may test a selected one.
        other_names = known_names if path in decisive_paths else known_names - selected_names
        candidates = sorted(
            other[-1]
            for other in other_names
            # Address2 is no misspelling of Address1.
            if other[:-1] == missing[:-1] and _get_digits(other[-1]) == _get_digits(missing[-1])
        )
        mistyped_names = [other for other in candidates if _is_mistyped(missing[-1], other)]
        suggestion = suggest_names(missing[-1], candidates)
        if mistyped_names:
            suggestion = f"Did you mean {' or '.join(mistyped_names[:3])}?"
        absent_paths.append(AbsentPath(path, suggestion, bool(mistyped_names), missing == names))
    return absent_paths


def is_optional_path(rule: Rule, path: PropertyPath) -> bool:
    """Return whether `optional_columns` lists `path`, or the name of its last segment."""
    return not {format_path(path), path[-1].name}.isdisjoint(rule.source.optional_columns)


def _is_mistyped(name: str, other_name: str) -> bool:
    matcher = SequenceMatcher(a=name.casefold(), b=other_name.casefold())
    length = max(len(name), len(other_name))
    difference = length - sum(block.size for block in matcher.get_matching_blocks())
    return difference <= min(MAX_MISTYPED_CHARACTERS, length // 3)


def _iter_names(properties: Iterable[DiscoveredProperty]) -> Iterator[_Names]:
    for discovered in properties:
        yield get_segment_names(discovered.path)
        yield from _iter_names(discovered.children)


def _list_prefixes(names: _Names) -> list[_Names]:
    return [names[: depth + 1] for depth in range(len(names))]


def _fold_names(names: _Names, rule: Rule) -> _Names:
    """Ignore an XML prefix and, where a column can match, the letter case."""
    names = tuple(re.sub(r"\{.*\}|[\w.-]+:", "", name) for name in names)
    return names if rule.source.path or rule.source.document else tuple(map(str.casefold, names))


def _get_digits(name: str) -> list[str]:
    return re.findall(r"\d", name)

"""The top levels of a JSON or XML file, from which the path of its cases is inferred."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse

from bix_studio.rules.property_path import (
    GROUP,
    LIST,
    PathSegment,
    PropertyPath,
    format_records_path,
)
from bix_studio.sources.discovery.member_names import are_identifiers

MAX_OUTLINE_DEPTH = 5
MAX_OUTLINE_MEMBERS = 1000

# A name is about paging if it has one of the first words, and no word outside the two patterns.
_PAGING_WORD = re.compile(
    "count|cursor|done|hits|limit|links?|meta|metadata|more|next|notes?|odata|offset|pages?"
    "|pagination|paging|prev|previous|results|size|skip|token|total"
)
_PAGING_QUALIFIER = re.compile(
    "context|continuation|current|first|found|has|incomplete|index|info|is|items?|last|max|num"
    "|number|of|per|px|records?|result|rows?|start|uri|url"
)
# Other names that describe a response or an export, rather than a case.
_METADATA_NAME = re.compile(
    r"(?i)[@$_]*(schema(_?location)?|(api_?|schema_?)?version|(generated|exported)\w*|comment"
    r"|header|footer|trailer|success|ok|took|timed_out|shards|max_score|etag|kind|object|url|crs"
    r"|bbox|errors|warnings|request_?id)"
)
_CONTAINER_NAME = re.compile(
    r"(?i)root|all|data|export|extract|feed|rss|channel|response|results?|rows|records|items"
    r"|envelope|body|.*(list|set|batch|collection|response|export)|arrayof.*"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]+")


@dataclass
class Outline:
    """A JSON value or an XML element. For a list, `members` are those of its first elements."""

    members: dict[str, Outline] = field(default_factory=dict)
    is_structured: bool = False  # An object, a list of objects or arrays, or a non-leaf element.
    is_list: bool = False  # A JSON array, or an XML element that is repeated.
    is_empty_list: bool = False
    size: int = 0  # In bytes for JSON, and in occurrences for XML.

    @property
    def is_keyed(self) -> bool:
        """Whether it is an object whose members are cases, named by their identifiers."""
        pages = self.members.values()
        if self.is_list or not pages or not all(page.is_structured for page in pages):
            return False
        if any(page.is_list for page in pages):
            return False
        return are_identifiers(self.members, [page.members for page in pages])

    def merge(self, other: Outline) -> None:
        """Add the members and the size of another occurrence of the same value."""
        self.is_structured |= other.is_structured
        self.is_list |= other.is_list
        self.is_empty_list &= other.is_empty_list
        self.size += other.size
        for name, member in other.members.items():
            if name in self.members:
                self.members[name].merge(member)
            else:
                self.members[name] = member

    def iter_levels(self, path: PropertyPath = ()) -> Iterator[tuple[PropertyPath, Outline]]:
        """Yield this level and each structured one below it, with its path."""
        yield path, self
        if self.is_keyed:
            name = path[-1].name if path else ""
            yield (*path[:-1], PathSegment(name, GROUP)), next(iter(self.members.values()))
            return
        for name, member in self.members.items():
            if member.is_structured:
                yield from member.iter_levels(
                    (*path, PathSegment(name, LIST if member.is_list else ""))
                )

    def count_matches(self, names: Collection[str]) -> int:
        """Return how many of `names` are members."""
        return sum(name in self.members for name in names)


def is_paging_name(name: str) -> bool:
    """Return whether `name` is like `nextPageToken`, which `accountNumber` is not."""
    words = {word.lower() for word in _WORD.findall(name)}
    other_words = set(filterfalse(_PAGING_WORD.fullmatch, words))
    return other_words != words and all(map(_PAGING_QUALIFIER.fullmatch, other_words))


def is_metadata_name(name: str) -> bool:
    """Return whether `name` describes the file or response, rather than a case."""
    return is_paging_name(name) or bool(_METADATA_NAME.fullmatch(name))


def is_collection_name(parent_name: str, child_name: str) -> bool:
    """Return whether the parent is named as a collection of the child, as `entries` of `entry`."""
    stem = re.escape(child_name.removesuffix("y"))
    pattern = rf"(?i).*{stem}(y?e?s|ies|y?[_-]?(list|set|collection|batch|export))|arrayof{stem}y?"
    return bool(re.fullmatch(pattern, parent_name))


def infer_json_path(root: Outline, *, is_oversized: bool) -> PropertyPath:
    """Return the path of the cases in a file that is one object; empty if that object is the case.

    An object with data beside a list is a case, so that no value is left out. If it `is_oversized`
    for that, the cases are its largest list.
    """
    path: PropertyPath = ()
    node = root
    while not node.is_keyed:
        candidates = {
            name: member
            for name, member in node.members.items()
            if member.is_structured or member.is_empty_list
        }
        if not candidates:
            return ()
        name = max(candidates, key=lambda name: _rank_json_member(name, candidates[name]))
        member = candidates[name]
        has_data = not all(map(is_metadata_name, node.members.keys() - {name}))
        is_table = member.is_list and not member.members and not member.is_empty_list
        if has_data and not is_oversized and not (is_table and name in ("data", "rows", "values")):
            return ()
        if member.is_list:
            return (*path, PathSegment(name, LIST))
        path = (*path, PathSegment(name))
        node = member
    return (*path[:-1], PathSegment(path[-1].name if path else "", GROUP))


def _rank_json_member(name: str, member: Outline) -> tuple[bool, int]:
    return not is_metadata_name(name) or name in ("results", "hits"), member.size


def infer_xml_path(name: str, element: Outline, *, is_oversized: bool = False) -> PropertyPath:
    """Return the path of the cases below the element `name`; empty if that element is the case."""
    children = {
        key: child
        for key, child in element.members.items()
        if child.is_structured or (child.members and is_collection_name(name, key))
    }
    if not children or name.lower() == "pagedata":
        return ()
    child_name = max(
        children,
        key=lambda key: (
            is_collection_name(name, key),
            not is_metadata_name(key),
            children[key].size,
        ),
    )
    child = children[child_name]
    child_path = (PathSegment(child_name, LIST),)
    if is_collection_name(name, child_name):
        return child_path
    data_names = [key for key in element.members.keys() - {child_name} if not is_metadata_name(key)]
    has_only_attributes = all(key.startswith("@") for key in data_names)
    has_identifier = any(re.search(r"(?i)(id|no|number|key|code)$", key) for key in data_names)
    has_other_lists = any(element.members[key].is_list for key in data_names if key in children)
    is_wrapper = (
        not data_names
        or (has_only_attributes and child.is_list and not has_identifier)
        or (has_only_attributes and child_name.lower() in ("pagedata", "item", "rowdata"))
        or (bool(_CONTAINER_NAME.fullmatch(name)) and not has_other_lists)
        or is_oversized
    )
    if not is_wrapper:
        return ()
    if not child.is_list:
        inner_path = infer_xml_path(child_name, child, is_oversized=is_oversized)
        inner_name = inner_path[0].name if inner_path else ""
        if inner_path and (
            len(inner_path) > 1
            or child.members[inner_name].is_list
            or is_collection_name(child_name, inner_name)
            or inner_name.lower() in ("item", "entry", "row", "record")
        ):
            return (PathSegment(child_name), *inner_path)
    is_only_child = has_only_attributes or child.is_list or len(children) == 1
    return child_path if is_only_child else ()


def find_matching_path(root: Outline, names: Collection[str]) -> PropertyPath | None:
    """Return the path of the shallowest level that has most of `names`, or None if none has any.

    Raises ValueError if several levels qualify.
    """
    ranks = {path: (node.count_matches(names), -len(path)) for path, node in root.iter_levels()}
    best_rank = max(ranks.values())
    if not best_rank[0]:
        return None
    paths = [path for path, rank in ranks.items() if rank == best_rank]
    if len(paths) > 1:
        raise create_ambiguous_level_error(paths[0], paths[1])
    return paths[0]


def create_ambiguous_level_error(first: PropertyPath, second: PropertyPath) -> ValueError:
    """Return the error for a rule without `records` whose properties are at two paths."""
    return ValueError(
        f"the rule's properties are both at {format_records_path(first)} and at"
        f" {format_records_path(second)}; set records to the path of the cases"
    )

"""Mergeable statistics of the values at each path of the scanned documents."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from bix_studio.formatting import truncate_text
from bix_studio.plan.sql.dialects import DOUBLE_EXACT_DIGITS
from bix_studio.rules.model import ValueType
from bix_studio.rules.property_path import MAX_DEPTH
from bix_studio.rules.value_types import DataType
from bix_studio.sources.discovery.type_patterns import (
    SHORT_COLUMN_ROWS,
    TYPE_PATTERNS,
    can_infer_type,
)
from bix_studio.transform.arrow_strings import to_mask, to_string_scalar
from bix_studio.transform.batch import Indices, StringArray
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.text_summaries import SUMMARY_SIZE, summarize_texts
from bix_studio.transform.type_conversion import convert_column

MAX_EXAMPLES = 3
MAX_EXAMPLE_LENGTH = 100
MAX_MEMBERS = 2000  # A page with more member names is a group; further members are merged.
MAX_NODE_DEPTH = 2 * MAX_DEPTH  # A list takes two nodes: itself and its elements.

_DATE_NAME = re.compile(r"(?i)date|day|dob|birth")
_CODE_NAME = re.compile(
    r"(?i:code|zip|postal|phone|number|ssn|version)|(^|_)(id|no|key)$|(ID|Id|No|Key)$"
)


class PathStatistics:
    """Counts of the scalars, pages and lists at one path. "Filled" means not empty or blank."""

    def __init__(self, depth: int = 0, declared_type: ValueType | None = None) -> None:
        self.depth = depth
        self.declared_type = declared_type  # The type of a SQL column.
        self.sized_type: DataType | None = None  # With its precision and scale, while values fit.

        self.scalar_count = 0
        self.filled_scalar_count = 0
        self.max_text_length = 0
        self.examples: list[str] = []
        self.candidate_types = [declared_type] if declared_type else list(TYPE_PATTERNS)
        self.has_strings = False
        self.has_hyphens = False

        self.embedded: PathStatistics | None = None  # The JSON that its strings contain.

        self.page_count = 0
        self.filled_page_count = 0
        self.subscripted_page_count = 0  # Pages whose pxSubscript is this path's name.
        self.is_group = False  # Known, not inferred.
        self.members: dict[str, PathStatistics] = {}
        self.overflow: PathStatistics | None = None  # The members beyond MAX_MEMBERS, merged.

        self.list_count = 0
        self.filled_list_count = 0
        self.max_list_length = 0
        self.is_repeated_element = False  # In XML, where a single element is a list of one.
        self.elements: PathStatistics | None = None

    def add_list_lengths(self, lengths: Indices) -> None:
        """Count lists that have `lengths`."""
        self.list_count += len(lengths)
        self.filled_list_count += int(np.count_nonzero(lengths))
        self.max_list_length = int(lengths.max(initial=self.max_list_length))

    def add_texts(self, texts: StringArray) -> None:
        """Take examples from the non-empty `texts`, and drop the types that they do not fit."""
        first_texts = list(dict.fromkeys(texts[:SHORT_COLUMN_ROWS].to_pylist()))
        if len(self.examples) < MAX_EXAMPLES:
            if len(first_texts) < MAX_EXAMPLES and len(texts) > SHORT_COLUMN_ROWS:
                texts = texts.unique()
                first_texts = texts[:SHORT_COLUMN_ROWS].to_pylist()
            examples = first_texts[:MAX_EXAMPLES]
            self._add_examples(truncate_text(text, MAX_EXAMPLE_LENGTH) for text in examples)
        if self.sized_type and convert_column(texts, self.sized_type, UTC)[1]:
            self.sized_type = None  # SQLite does not enforce a declared size.
        if self.candidate_types:
            self.has_hyphens |= "-" in first_texts[0]
            self.candidate_types = self._filter_candidate_types(first_texts, texts)

    def _filter_candidate_types(
        self, first_texts: list[str], texts: StringArray
    ) -> list[ValueType]:
        value_types: list[ValueType] = []
        is_short = self.max_text_length <= DOUBLE_EXACT_DIGITS
        for value_type in self.candidate_types:
            # Testing is slow, and a short integer fits these types too.
            is_implied = (
                is_short and "integer" in value_types and value_type in ("decimal", "double")
            )
            if is_implied or (
                (self.declared_type or can_infer_type(value_type, first_texts, texts))
                and not convert_column(texts, DataType(value_type), UTC)[1]
            ):
                value_types.append(value_type)
        return value_types

    def ensure_elements(self) -> PathStatistics:
        """Return the statistics of this path's list elements, creating them if needed."""
        self.elements = self.elements or PathStatistics(self.depth + 1)
        return self.elements

    def ensure_embedded(self) -> PathStatistics:
        """Return the statistics of the JSON in this path's strings, creating them if needed."""
        self.embedded = self.embedded or PathStatistics(self.depth + 1)
        return self.embedded

    def ensure_member(self, name: str) -> PathStatistics:
        """Return the statistics of the member `name`, creating them if needed."""
        if name not in self.members:
            if self.depth and len(self.members) >= MAX_MEMBERS:
                self.is_group = True
                return self._ensure_overflow()
            self.members[name] = PathStatistics(self.depth + 1)
        return self.members[name]

    def list_descendants(self) -> list[PathStatistics]:
        """Return all descendants in breadth-first order."""
        nodes = [self]
        for node in nodes:
            nodes += filter(
                None, [*node.members.values(), node.overflow, node.elements, node.embedded]
            )
        return nodes[1:]

    def infer_type(self, name: str) -> ValueType:
        """Return the most specific type that fits all scalars of the property `name`."""
        if self.declared_type:
            return self.candidate_types[0] if self.candidate_types else "text"
        if not self.filled_scalar_count:
            return "text"
        # Eight digits are a date only in a string whose property is named like one.
        can_be_date = self.has_hyphens or (self.has_strings and _DATE_NAME.search(name))
        for value_type in self.candidate_types:
            if value_type == "date" and not can_be_date:
                continue
            is_number = value_type in ("integer", "decimal", "double")
            if is_number and self.has_strings and is_code_name(name):
                return "text"
            return value_type
        return "text"

    def merge(self, other: PathStatistics) -> None:
        """Add the statistics of `other` and its descendants to these."""
        self.scalar_count += other.scalar_count
        self.filled_scalar_count += other.filled_scalar_count
        self.page_count += other.page_count
        self.filled_page_count += other.filled_page_count
        self.subscripted_page_count += other.subscripted_page_count
        self.list_count += other.list_count
        self.filled_list_count += other.filled_list_count
        self.max_text_length = max(self.max_text_length, other.max_text_length)
        self.max_list_length = max(self.max_list_length, other.max_list_length)
        self.has_strings |= other.has_strings
        self.has_hyphens |= other.has_hyphens
        self.sized_type = self.sized_type and other.sized_type
        self.is_group |= other.is_group
        self.is_repeated_element |= other.is_repeated_element
        self._add_examples(other.examples)
        self.candidate_types = [
            value_type for value_type in self.candidate_types if value_type in other.candidate_types
        ]
        for name, member in other.members.items():
            self.ensure_member(name).merge(member)
        if other.overflow:
            self._ensure_overflow().merge(other.overflow)
        if other.embedded:
            self.ensure_embedded().merge(other.embedded)
        if other.elements:
            self.ensure_elements().merge(other.elements)

    def _ensure_overflow(self) -> PathStatistics:
        self.overflow = self.overflow or PathStatistics(self.depth + 1)
        return self.overflow

    def _add_examples(self, examples: Iterable[str]) -> None:
        self.examples = list(dict.fromkeys([*self.examples, *examples]))[:MAX_EXAMPLES]


def is_code_name(name: str) -> bool:
    """Return whether `name` suggests a code, whose digits are text rather than a number."""
    return bool(_CODE_NAME.search(name))


def add_scalars(nodes: Sequence[PathStatistics], texts: StringArray, boundaries: Indices) -> None:
    """Add to each node its `texts`, which lie between two of the increasing `boundaries`."""
    summaries = np.zeros((len(nodes), SUMMARY_SIZE), np.int64)
    is_valid = to_mask(texts.is_valid())
    summarize_texts(get_string_buffers(texts), is_valid, boundaries, summaries.ravel())
    rows = zip(nodes, pairwise(boundaries.tolist()), summaries.tolist(), strict=True)
    for node, (start, end), (scalar_count, text_count, blank_count, max_length) in rows:
        node.scalar_count += scalar_count
        node.filled_scalar_count += text_count - blank_count
        node.max_text_length = max(node.max_text_length, max_length)
        if blank_count:
            node.candidate_types = []
        if text_count and (node.candidate_types or len(node.examples) < MAX_EXAMPLES):
            column = texts[start:end]
            if text_count < len(column):
                column = column.filter(pc.not_equal(column, to_string_scalar("")))
            node.add_texts(column)

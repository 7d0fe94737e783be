"""Scans a source, or a sample of it, to infer its property tree and count its classes."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from bix_studio.errors import RuleError
from bix_studio.formatting import format_count
from bix_studio.messages import Message
from bix_studio.plan.filters import FilterExpression
from bix_studio.rules.logic import iter_leaves
from bix_studio.rules.property_path import CLASS_PATH, PropertyPath, get_table_path
from bix_studio.sources.base import Chunk, ReadRequest, Source
from bix_studio.sources.declarations import Declarations, PropertyDeclaration, apply_known_paths
from bix_studio.sources.discovery.inference import (
    DiscoveredProperty,
    ModeOverrides,
    infer_property_tree,
)
from bix_studio.sources.discovery.scanner import ScanResult, ScanTask
from bix_studio.sources.discovery.statistics import PathStatistics
from bix_studio.transform.decoding.documents import PEGA_STREAM_HINT

SAMPLE_SIZE = 2000
FULL_SCAN_CHUNK_SIZE = 5000
MAX_UNREADABLE_WARNINGS = 3
# Substrings of the names of last-modified timestamps, in order of preference.
WATERMARK_NAME_HINTS = (
    "pxcommitdatetime",
    "pxsavedatetime",
    "pxupdatedatetime",
    "updat",
    "modif",
    "chang",
)

# Receives the number of cases scanned and the fraction done. It may raise to cancel the scan.
ScanProgressCallback = Callable[[int, float], None]
# Yields each chunk's result in order. Its arguments are those of `scan_inline`.
ScanExecutor = Callable[[ScanTask, Iterator[Chunk], int, Callable[[], None]], Generator[ScanResult]]


def scan_inline(
    task: ScanTask, chunks: Iterator[Chunk], byte_count: int, report_progress: Callable[[], None]
) -> Generator[ScanResult]:
    """Scan `chunks` in the calling process, whatever their total `byte_count`."""
    return (task(chunk, report_progress) for chunk in chunks)


@dataclass
class DiscoveryResult:
    """The statistics of a scan, from which the property tree is inferred."""

    root: PathStatistics = field(default_factory=PathStatistics)
    class_counts: Counter[str] = field(default_factory=Counter)  # "" counts cases without a class.
    scanned_count: int = 0
    total_count: int | None = None  # None if only a full scan could determine it.
    is_complete: bool = False
    unreadable_counts: Counter[str] = field(default_factory=Counter)  # By reason.
    key_candidates: list[str] = field(default_factory=list)  # Properties with unique values.
    has_binary_documents: bool = False
    has_encoding_errors: bool = False
    declarations: Declarations = field(default_factory=dict)
    known_paths: frozenset[PropertyPath] = frozenset()  # The values that a rule already reads.
    notices: list[str] = field(default_factory=list)  # What was skipped, or is ambiguous.

    @property
    def warnings(self) -> list[str]:
        """Messages about documents that could not be read, and what was left out."""
        messages: list[str] = []
        if self.has_binary_documents:
            messages.append(
                Message(
                    t"Only columns are selected, because the document is binary. {PEGA_STREAM_HINT}"
                )
            )
        messages += [
            f"{format_count(count, 'case')} cannot be read and will be rejected: {reason}."
            for reason, count in self.unreadable_counts.most_common(MAX_UNREADABLE_WARNINGS)
        ]
        return [*messages, *self.notices]

    @property
    def has_exact_class_counts(self) -> bool:
        """Whether `class_counts` covers every case of the source."""
        return self.is_complete or self.class_counts.total() == self.total_count

    @property
    def coverage(self) -> str:
        """A noun phrase for the part of the source that was scanned."""
        if self.is_complete:
            small_sources = {0: "an empty source", 1: "the one case"}
            return small_sources.get(self.scanned_count, f"all {self.scanned_count:,} cases")
        if self.total_count:
            return f"{self.scanned_count:,} of {self.total_count:,} cases"
        return f"a sample of {self.scanned_count:,} cases"

    def build_tree(self, overrides: ModeOverrides | None = None) -> tuple[DiscoveredProperty, ...]:
        """Infer the top-level properties, each with its descendants, then add the catalog's."""
        scanned = (
            replace(discovered, access=declaration.access)
            if (declaration := self.declarations.get(discovered.path))
            else discovered
            for discovered in infer_property_tree(self.root, overrides or {}, self.known_paths)
        )
        listed = (
            _build_listed_property(path, declaration)
            for path, declaration in self.declarations.items()
            if not declaration.is_column
        )
        return (*scanned, *listed)

    def iter_leaves(self, overrides: ModeOverrides | None = None) -> Iterator[DiscoveredProperty]:
        """Yield the scanned properties that have no children, in tree order."""
        for discovered in infer_property_tree(self.root, overrides or {}, self.known_paths):
            yield from discovered.iter_leaves()

    def suggest_watermark(self) -> PropertyPath | None:
        """Return the timestamp property that is most likely to change when a case does."""
        timestamp_paths = [
            discovered.path
            for discovered in infer_property_tree(self.root, {})
            if discovered.type == "datetime" and not get_table_path(discovered.path)
        ]
        return select_watermark(timestamp_paths)


def _build_listed_property(
    path: PropertyPath, declaration: PropertyDeclaration
) -> DiscoveredProperty:
    return DiscoveredProperty(
        path,
        declaration.data_type.type,
        max_length=declaration.data_type.length or 0,
        children=tuple(
            _build_listed_property((*path, segment), member)
            for segment, member in declaration.members.items()
        ),
        is_page=declaration.is_page,
        access=declaration.access,
    )


def select_watermark(timestamp_paths: Sequence[PropertyPath]) -> PropertyPath | None:
    """Return the path whose name best suggests a last-modified timestamp, if any does."""
    for hint in WATERMARK_NAME_HINTS:
        for path in timestamp_paths:
            if hint in path[0].name.lower():
                return path
    return None


def discover_properties(
    source: Source,
    case_filter: FilterExpression,
    *,
    class_name: str | None = None,
    known_paths: Iterable[PropertyPath] = (),
    full_scan_max_bytes: float = 0,
    max_class_scan_cases: float = math.inf,
    sample_size: int = SAMPLE_SIZE,
    on_progress: ScanProgressCallback = lambda scanned_count, fraction_done: None,
    executor: ScanExecutor = scan_inline,
) -> DiscoveryResult:
    """Scan the cases that match `case_filter`; sample a source over `full_scan_max_bytes`.

    `class_name` selects the properties of a catalog. A column in `known_paths`, which a rule
    already reads, keeps the letter case that it has there and is not expanded. Of a source with
    more than `max_class_scan_cases`, only the classes of the sampled cases are counted.
    """
    known_paths = list(known_paths)
    declarations = apply_known_paths(source.get_declarations(class_name), known_paths)
    columns = {
        path: declaration for path, declaration in declarations.items() if declaration.is_column
    }
    filter_paths = dict.fromkeys(predicate.path for predicate in iter_leaves(case_filter))
    request = ReadRequest(
        paths=(*columns, *filter_paths),
        json_paths=frozenset(path for path, column in columns.items() if column.can_expand),
        filter=case_filter,
        max_class_scan_cases=max_class_scan_cases,
    )
    try:
        reader = source.create_reader(replace(request, paths=(*request.paths, CLASS_PATH)))
    except RuleError:  # The source has no class property.
        reader = source.create_reader(request)
    estimate = reader.estimate_size()
    has_binary_documents = source.has_binary_documents
    is_full_scan = estimate.byte_count <= full_scan_max_bytes
    if is_full_scan:
        chunks = reader.iter_chunks(estimate, FULL_SCAN_CHUNK_SIZE)
    else:
        chunks = reader.iter_sample_chunks(sample_size)
    task = ScanTask(reader, columns, case_filter)
    total = task.create_empty_result()

    def report_progress() -> None:
        on_progress(total.scanned_count, min(total.work_units / max(estimate.work_units, 1), 1))

    byte_count = estimate.byte_count if is_full_scan else 0
    with closing(executor(task, chunks, byte_count, report_progress)) as chunk_results:
        for chunk_result in chunk_results:
            total.merge(chunk_result)
            report_progress()
    counts_all_classes = (estimate.case_count or 0) <= max_class_scan_cases
    source_class_counts = source.count_cases_by_class() if counts_all_classes else None
    return DiscoveryResult(
        root=total.merge_columns_into_root(),
        class_counts=(
            total.class_counts if source_class_counts is None else Counter(source_class_counts)
        ),
        scanned_count=total.scanned_count,
        total_count=estimate.case_count,
        is_complete=is_full_scan or total.scanned_count == estimate.case_count,
        unreadable_counts=total.unreadable_counts,
        key_candidates=total.get_key_candidates(),
        has_binary_documents=has_binary_documents,
        has_encoding_errors=total.has_encoding_errors,
        declarations=declarations,
        known_paths=frozenset(known_paths),
        notices=reader.get_notices(),
    )

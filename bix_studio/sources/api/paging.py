"""Lists a data view in key order without skipping or repeating a row when other rows change.

Keyset pagination is used if the system can compare keys. Otherwise pages are requested by number,
and their offsets shift when rows are added or removed. Each page must then contain the anchor, the
last key already listed, which proves that there is no gap before the rows that follow it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bix_studio.errors import BixError
from bix_studio.rules.logic import And, iter_leaves
from bix_studio.sources.api.data_view import (
    MIN_PAGE_SIZE,
    DataView,
    QueryRejectedError,
    ViewRow,
    ViewTimeoutError,
)
from bix_studio.sources.api.query import ViewFilter, build_comparison, build_query

MAX_ANCHOR_COUNT = 200  # The recent keys that can replace an anchor that has left the view.
MAX_ANCHOR_SCANS = 3
OVERLAP_DIVISOR = 20  # Consecutive pages overlap by about 1/20 of their size.


class _ListedPage(NamedTuple):
    offset: int
    rows: list[ViewRow]
    keys: list[str]
    is_last: bool  # Inferred from a short page if the response does not say.
    has_more_results: bool | None

    @property
    def last_index(self) -> int:
        return self.offset + len(self.rows) - 1


def choose_page(index: int, max_page_size: int) -> tuple[int, int]:
    """Return the size and zero-based number of the page that overlaps `index` and ends last.

    The API has no offset parameter, so an overlap requires varying the page size.
    """
    start = max(index - max_page_size // OVERLAP_DIVISOR, 0)
    size = max(range(max_page_size, 0, -1), key=lambda size: (start // size + 1) * size)
    return size, start // size


@dataclass
class ViewPager:
    """One listing of a view. `optional_filter` is dropped if the view rejects it."""

    view: DataView
    fields: Sequence[str]
    required_filter: ViewFilter
    optional_filter: ViewFilter
    page_size: int

    def iter_pages(self, after_key: str | None) -> Iterator[list[ViewRow]]:
        """Yield the rows after `after_key` in key order, a page at a time."""
        if self.view.supports_key_comparison:
            return self._iter_keyset_pages(after_key)
        return self._iter_numbered_pages(after_key)

    def _iter_keyset_pages(self, anchor: str | None) -> Iterator[list[ViewRow]]:
        while True:
            key_filter: ViewFilter = And()
            if anchor is not None:
                key_filter = build_comparison(self.view.key_field, "GTE", anchor)
            page = self._fetch_page(0, key_filter)
            if anchor in page.keys[1:]:
                raise self.view.create_paging_error("its filter and its sort order disagree")
            rows = page.rows[1:] if anchor in page.keys else page.rows
            if rows:
                yield rows
            if page.has_more_results is False or (page.is_last and not rows):
                return
            if not rows:
                raise self.view.create_paging_error("it reports more rows but returns none")
            anchor = page.keys[-1]

    def _iter_numbered_pages(self, after_key: str | None) -> Iterator[list[ViewRow]]:
        # The anchor None stands for the start of the view.
        anchors = deque([after_key], MAX_ANCHOR_COUNT)
        removed_keys: set[str] = set()  # Already listed, and may match the filter again later.
        page = self._fetch_page(0)
        while True:
            page, start = self._locate_anchor(page, anchors, removed_keys)
            new_rows = zip(page.keys[start:], page.rows[start:], strict=True)
            if rows := [row for key, row in new_rows if key not in removed_keys]:
                yield rows
            if page.is_last:
                return
            anchors.extend(page.keys[start:])
            page = self._fetch_next_page(page)

    def _locate_anchor(
        self, page: _ListedPage, anchors: deque[str | None], removed_keys: set[str]
    ) -> tuple[_ListedPage, int]:
        """Return a page with the latest anchor that still exists, and the index that follows it."""
        scan_count = 0
        while anchors and scan_count <= MAX_ANCHOR_SCANS:
            anchor = anchors[-1]
            if anchor is None:
                return self._fetch_page(0) if page.offset else page, 0
            if anchor in page.keys:
                return page, page.keys.index(anchor) + 1
            if self._fetch_page(0, build_comparison(self.view.key_field, "EQ", anchor)).rows:
                scan_count += 1
                page = self._fetch_page(0)
                while anchor not in page.keys and not page.is_last:
                    page = self._fetch_next_page(page)
            else:
                removed_keys.add(anchor)
                anchors.pop()
        raise BixError(
            f"The cases last read from the data view {self.view.name} are no longer in it, so the"
            " run cannot continue without the risk of missing others.",
            "Start a new run, at a time when fewer cases change.",
        )

    def _fetch_next_page(self, page: _ListedPage) -> _ListedPage:
        next_page = self._fetch_page(page.last_index)
        if not next_page.is_last and next_page.keys in ([], page.keys):
            raise self.view.create_paging_error("it reports more rows but returns no new ones")
        return next_page

    def _fetch_page(self, index: int, key_filter: ViewFilter | None = None) -> _ListedPage:
        """Fetch a page that contains the row at `index`, adapting to timeouts and rejections."""
        view = self.view
        while True:
            size, number = choose_page(index, min(self.page_size, view.max_page_size))
            view_filter = And((self.required_filter, key_filter or And(), self.optional_filter))
            query = build_query(self.fields, view_filter, sort_field=view.key_field)
            try:
                response = view.fetch_page(query, size, number + 1)
                break
            except ViewTimeoutError:
                if size <= MIN_PAGE_SIZE:
                    raise
                view.max_page_size = max(size // 2, MIN_PAGE_SIZE)
            except QueryRejectedError:
                if not any(iter_leaves(self.optional_filter)):
                    raise
                self.optional_filter = And()
        rows = response.data or []
        keys = [view.get_key(row) for row in rows]
        if len(set(keys)) < len(keys):
            raise view.create_paging_error("two rows have the same key")
        if response.has_more_results is None:
            is_last = len(rows) < size
        else:
            is_last = not response.has_more_results
        if (
            response.has_more_results and 1 < len(rows) < size
        ):  # The system has a lower limit of its own.
            view.max_page_size = len(rows)
        return _ListedPage(number * size, rows, keys, is_last, response.has_more_results)

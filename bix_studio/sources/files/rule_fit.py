"""Fails a file whose cases have none of the rule's properties, which would be blank rows."""

import re
from collections.abc import Iterable, Iterator

from bix_studio.formatting import suggest_names
from bix_studio.messages import Message, name_setting
from bix_studio.rules.property_path import CLASS_PATH
from bix_studio.sources.files.context import ReadContext, format_names
from bix_studio.sources.files.envelopes import Record
from bix_studio.sources.files.json_outline import list_json_names
from bix_studio.transform.batch import Document
lazy from bix_studio.transform.decoding.clipboard_xml import list_root_member_names


class FitChecker:
    """Reads the member names of one file's cases, until a case has one that the rule reads."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._fits = context.is_scan or not context.property_names
        self._actual_names: list[str] | None = None  # Of the first readable case.
        names = (*context.property_names, *context.column_hints)
        self._expected_names = {*names, *(re.sub(r"\{.*\}|[\w.-]+:", "", name) for name in names)}

    def check_records(self, records: Iterator[Record]) -> Iterator[Record]:
        """Yield `records`, and then raise ValueError if none of them fits."""
        while not self._fits and (record := next(records, None)):
            self._fits = bool(record.class_name) and CLASS_PATH[0].name in self._expected_names
            self._inspect_document(record.document)
            yield record
        yield from records
        self._require_fit()

    def check_first_documents(self, documents: Iterable[Document]) -> None:
        """Consume `documents` up to the first that fits. Raises ValueError if none does."""
        iterator = iter(documents)
        while not self._fits and (document := next(iterator, None)):
            self._inspect_document(document)
        self._require_fit()

    def _inspect_document(self, document: Document) -> None:
        if not isinstance(document, bytes):
            return
        if document[:1] == b"<":
            names = list_root_member_names(document)
        elif document[:1] == b"[":
            names = ["1"] if any(map(str.isdecimal, self._expected_names)) else None
            self._fits |= names is not None
        else:
            names = list_json_names(document)
        if names is not None:  # An unreadable case is a reject.
            self._fits |= not self._expected_names.isdisjoint(names)
            self._actual_names = self._actual_names or names

    def _require_fit(self) -> None:
        context = self._context
        if self._fits or self._actual_names is None:
            return
        expected_name = context.property_names[0]
        suggestion = suggest_names(expected_name, self._actual_names)
        if (
            len(context.property_names) == 1
            and context.is_one_file
            and not context.settings.records
        ):
            return  # One absent property is no evidence of another layout. A notice names it.
        raise ValueError(
            Message(
                t"no case at {name_setting('source.records')} ="
                t" {context.settings.records or '.'} has a property of the rule, such as"
                t" {expected_name}; the first has {format_names(self._actual_names) or 'none'}."
                t"{suggestion and f' {suggestion}'}"
            )
        )

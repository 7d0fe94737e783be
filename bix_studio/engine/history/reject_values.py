"""Reads a rejected value from the source, since a reject stores only what the rule delivers."""

from dataclasses import replace
from itertools import islice

from bix_studio.engine.design.preview import SEARCH_CHUNK_SIZE, preview_rule
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.run.position_rejects import iter_file_records
from bix_studio.errors import UsageError
from bix_studio.rules.model import Definition, FileSpecification, FilterCriteria, Property, Rule
from bix_studio.rules.property_path import make_root_path
from bix_studio.sources.base import ReadRequest, Source
from bix_studio.state.reject_files import group_positions_by_file
from bix_studio.transform.batch import Document, RawDocumentSink


def read_rejected_value(rule: Rule, key: str, path: str) -> str:
    """Return the current value of a case at `path`, as JSON. The path `.` is its whole document."""
    if path == ".":
        with open_source(rule) as source:
            document = _read_document(source, key)
        text = document.decode(errors="replace") if isinstance(document, bytes) else document
    else:
        text = _read_property(rule, key, path.removesuffix("()").removesuffix("{}"))
    if not text or not isinstance(text, str):
        raise UsageError(
            f"The source has no readable value at {path} for the case {key}.",
            "The case may have changed since the run, or the value may be calculated.",
        )
    return text


def _read_document(source: Source, key: str) -> Document:
    if signatures := source.get_file_signatures():
        for file_name, (position,) in group_positions_by_file([key], signatures).items():
            return next(islice(iter_file_records(source, file_name), position - 1, None), None)
        return None
    # A source fetches the document only for a path that is not a column.
    request = ReadRequest(paths=(make_root_path("\0"),), keys=frozenset([key]))
    reader = source.create_reader(request)
    for chunk in reader.iter_preview_chunks(SEARCH_CHUNK_SIZE):
        for batch in reader.read_chunk(chunk):
            if isinstance(batch.documents, RawDocumentSink) and len(batch.documents) == 1:
                return batch.documents[0]
    return None


def _read_property(rule: Rule, key: str, path: str) -> str:
    single_property_rule = replace(
        rule,
        definition=Definition(properties=(Property(path=path, type="json"),)),
        filter_criteria=FilterCriteria(),
        file_specification=FileSpecification(),
    )
    table = preview_rule(single_property_rule, max_cases=1, key=key).tables[-1]
    roles = [column.role for column in table.table.columns]
    index = roles.index("value" if "value" in roles else "key")
    return "\n".join(row[index] or "null" for row in table.rows)

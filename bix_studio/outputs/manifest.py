"""Writes and reads manifests, which list a run's outputs under BIX's field names."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

lazy from lxml import etree
lazy from lxml.builder import E

from bix_studio import __version__
from bix_studio.errors import UsageError
from bix_studio.outputs.model import ManifestEntry, OutputContext, OutputKind, RunSummary
from bix_studio.outputs.storage.base import Storage
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.plan.sql.schema import DETAIL_FIELDS, SUMMARY_FIELDS
from bix_studio.plan.xml.layout import MANIFEST_ROOT
from bix_studio.rules.file_names import is_contained_name

type ManifestFields = dict[str, str | None]
type ManifestRow = dict[str, str]  # The summary fields and the detail fields of one output.

MAX_MANIFEST_BYTES = 64 * 2**20

_MAIN_TABLE_PATH = "."
_ALL_FIELDS = [*SUMMARY_FIELDS, *DETAIL_FIELDS]
_ILLEGAL_XML_CHARACTERS = "[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def get_summary_fields(context: OutputContext, summary: RunSummary) -> ManifestFields:
    """Return the manifest fields that describe the whole run."""
    values = (
        context.rule_key,
        context.run_metadata.run_id,
        f"BIX Studio {__version__}",
        context.rule.name,
        summary.written + summary.rejected,
        summary.rejected,
        context.run_metadata.start_time,
        summary.ended,
        f"{summary.seconds:.3f}",
        summary.window_start,
        summary.watermark,
        len(summary.entries),
    )
    return _to_fields(SUMMARY_FIELDS, values)


def get_detail_fields(entry: ManifestEntry, summary: RunSummary) -> ManifestFields:
    """Return the manifest fields that describe one output."""
    instance_count = entry.rows
    # Rejected cases are counted once, in the main table's first file.
    main_entries = (other for other in summary.entries if other.path == _MAIN_TABLE_PATH)
    if entry.path == _MAIN_TABLE_PATH and entry is next(main_entries, None):
        instance_count += summary.rejected
    values = (
        entry.name,
        entry.archive,
        entry.table,
        entry.path,
        entry.rows,
        instance_count,
        entry.size,
        entry.sha256,
    )
    return _to_fields(DETAIL_FIELDS, values)


def _to_fields(names: Iterable[str], values: tuple[object, ...]) -> ManifestFields:
    return {
        name: None if value is None else str(value)
        for name, value in zip(names, values, strict=True)
    }


def get_manifest_name(staging_area: StagingArea) -> str | None:
    """Return the manifest's file name, or None if the rule writes no manifest file."""
    return staging_area.namer.get_manifest_name()


def write_manifest(staging_area: StagingArea, summary: RunSummary) -> None:
    """Stage the manifest file, if the rule has one. Call it last, so that it is published last."""
    name = get_manifest_name(staging_area)
    if name is None:
        return
    summary_fields = get_summary_fields(staging_area.context, summary)
    details = [get_detail_fields(entry, summary) for entry in summary.entries]
    serialize = _serialize_xml if name.endswith(".xml") else _serialize_csv
    file = staging_area.create_file(name, OutputKind.MANIFEST.value)
    file.write(serialize(summary_fields, details))


def _serialize_csv(summary_fields: ManifestFields, details: list[ManifestFields]) -> bytes:
    """Return one row for each output, each repeating the summary fields."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _ALL_FIELDS)
    writer.writeheader()
    writer.writerows(summary_fields | detail_fields for detail_fields in details)
    return buffer.getvalue().encode()


def _serialize_xml(summary_fields: ManifestFields, details: list[ManifestFields]) -> bytes:
    outputs = [E("output", *_iter_elements(detail_fields)) for detail_fields in details]
    root = E(MANIFEST_ROOT, *_iter_elements(summary_fields), *outputs)
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)


def _iter_elements(fields: ManifestFields) -> Iterator[etree._Element]:
    for name, value in fields.items():
        if value is not None:
            yield E(name, re.sub(_ILLEGAL_XML_CHARACTERS, "\ufffd", value))


def read_manifest(storage: Storage, name: str) -> list[ManifestRow]:
    """Return one row for each output. An absent field is an empty string.

    Raises `UsageError` if the file cannot be opened or is not a manifest.
    """
    location = storage.get_location(name)
    try:
        rows = _read_rows(storage, name)
    except OSError as error:
        reason = error.strerror or "the file is missing"
        raise UsageError(f"Cannot open {location}: {reason}.", "Check the path.") from None
    except ValueError, csv.Error, etree.XMLSyntaxError:
        raise UsageError(
            f"{location} is not a complete manifest.", "Pass the manifest file of a run."
        ) from None
    return [dict.fromkeys(_ALL_FIELDS, "") | row for row in rows]


def _read_rows(storage: Storage, name: str) -> list[ManifestRow]:
    if storage.get_size(name) > MAX_MANIFEST_BYTES:
        raise ValueError(f"{name} exceeds {MAX_MANIFEST_BYTES} bytes")
    with storage.open(name) as stream:
        data = stream.read()
    if name.lower().endswith(".xml"):
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
        summary_fields = _get_child_texts(root)
        rows = [summary_fields | _get_child_texts(output) for output in root.iter("output")]
    else:
        rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""), restval=""))
    if not rows or not all(row.get("pxDestinationFile") for row in rows):
        raise ValueError(f"{name} lacks pxDestinationFile")
    return rows


def _get_child_texts(parent: etree._Element) -> dict[str, str]:
    return {str(child.tag): child.text or "" for child in parent}


def list_manifest_files(context: OutputContext, manifest_name: str) -> list[str]:
    """Return the manifest's name and the files that it lists in or below its directory.

    The result is empty if the manifest is unreadable or belongs to another rule.
    """
    try:
        rows = read_manifest(context.storage, manifest_name)
    except UsageError:
        return []
    if rows[0]["pyRuleId"] != context.rule_key:
        return []
    names = [row["pxDestinationFile"] for row in rows if row["pzCheckSum"] and not row["pyArchive"]]
    return [manifest_name, *filter(is_contained_name, names)]


def has_delta_manifest(context: OutputContext) -> bool:
    """Return whether the output directory contains the manifest of a delta of this rule."""
    for name in context.storage.list_manifests():
        try:
            rows = read_manifest(context.storage, name)
        except UsageError:
            continue
        if any(row["pyRuleId"] == context.rule_key and row["pyWatermark"] for row in rows):
            return True
    return False

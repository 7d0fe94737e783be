"""The rule: one frozen dataclass for each section of the rule file.

These are plain dataclasses, so that worker processes do not import pydantic. The class docstrings
are the descriptions in the rule file's JSON Schema.
"""

from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Interval

from bix_studio.rules.output_formats import OutputFormat

RULE_FORMAT_VERSION = 1
DEFAULT_KEY = "pzInsKey"

ValueType = Literal[
    "text", "integer", "decimal", "double", "boolean", "date", "datetime", "time", "json"
]
# `rules.operators.OPERATORS` defines the semantics of each operator.
Operator = Literal[
    "is equal",
    "is not equal",
    "greater than",
    "greater than or equal",
    "less than",
    "less than or equal",
    "is between",
    "starts with",
    "does not start with",
    "ends with",
    "does not end with",
    "contains",
    "does not contain",
    "is null",
    "is not null",
    "is true",
    "is false",
]
Aggregate = Literal["join", "count", "sum", "min", "max", "first", "last"]
MaskMethod = Literal["hash", "redact", "last4"]
ErrorAction = Literal["reject", "null", "truncate"]
AlertEvent = Literal["failure", "rejects", "schema_change", "success"]
ProfileSection = Literal[
    "source", "definition", "filter_criteria", "file_specification", "notifications"
]
Scalar = str | bool | int | Decimal | datetime | date | time


def get_toml_key(field_name: str) -> str:
    """Return the TOML key of a field. A trailing underscore only avoids a Python keyword."""
    return field_name.rstrip("_")


class Section:
    """Base class of the rule's dataclasses; holds their pydantic configuration."""

    __pydantic_config__: ClassVar[dict[str, object]] = {
        "extra": "forbid",
        "alias_generator": get_toml_key,
    }


@dataclass(frozen=True, kw_only=True)
class ChildList(Section):
    """A child table read as a page list. `on` maps its columns to its parent's."""

    path: str
    table: str
    on: dict[str, str]
    where: dict[str, Scalar] = field(default_factory=dict)
    order_by: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Lookup(Section):
    """The matching row of a table or file, read as a page. `on` maps its columns to properties."""

    path: str
    table: str | None = None
    file: str | None = None
    decimal_separator: Literal[".", ","] | None = None
    on: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class SourceSettings(Section):
    """Where cases are read from: a database, files or the DX API."""

    url: str | None = None
    connection: str | None = None
    path: str | None = None
    api: str | None = None
    user: str | None = None
    password_env: str | None = None
    schema: str | None = None
    table: str | None = None
    query: str | None = None
    document: str | None = None
    key: str | tuple[str, ...] = DEFAULT_KEY
    time_zone: str = "UTC"
    query_timeout: Annotated[int, Interval(ge=0, le=86_400)] = 600
    read_from_stream: str | None = None
    records: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: Annotated[int, Interval(ge=0, le=10_000)] | None = None
    delimiter: str | None = None
    decimal_separator: Literal[".", ","] | None = None
    optional_columns: tuple[str, ...] = ()
    data_view: str | None = None
    data_view_parameters: dict[str, Scalar] = field(default_factory=dict, hash=False)
    oauth: bool = False
    concurrency: Annotated[int, Interval(ge=1, le=64)] = 4
    requests_per_second: Annotated[int, Interval(ge=1, le=10_000)] = 20
    lists: tuple[ChildList, ...] = ()
    lookups: tuple[Lookup, ...] = ()

    @property
    def key_names(self) -> tuple[str, ...]:
        """The names of the key's parts."""
        return (self.key,) if isinstance(self.key, str) else self.key


@dataclass(frozen=True, kw_only=True)
class Property(Section):
    """A selected property, with the type and name of its output column."""

    path: str
    type: ValueType = "text"
    column: str | None = None
    length: Annotated[int, Interval(ge=1, le=2**30)] | None = None
    precision: Annotated[int, Interval(ge=1, le=1000)] | None = None
    scale: Annotated[int, Interval(ge=0, le=1000)] | None = None
    format: str | None = None
    aggregate: Aggregate | None = None
    separator: str = ", "
    where: dict[str, Scalar] = field(default_factory=dict, hash=False)
    mask: MaskMethod | None = None
    on_error: ErrorAction = "reject"


@dataclass(frozen=True, kw_only=True)
class CalculatedColumn(Section):
    """A column whose value is one SQL expression over the other columns of its table's row."""

    table: str = "."
    column: str
    expression: str
    type: ValueType = "text"
    length: Annotated[int, Interval(ge=1, le=2**30)] | None = None
    precision: Annotated[int, Interval(ge=1, le=1000)] | None = None
    scale: Annotated[int, Interval(ge=0, le=1000)] | None = None


@dataclass(frozen=True, kw_only=True)
class Definition(Section):
    """The class, output format, selected properties and table names."""

    class_: str | None = None
    class_group: bool = False
    output_format: OutputFormat = "csv"
    all_properties: bool = False
    fail_on_schema_change: bool = False
    run_column: Literal["pxRunIdentifier", "pxExtractIdentifier"] = "pxRunIdentifier"
    key_columns: tuple[str, ...] = ()
    include_run_columns: bool = True
    flat_table: str | None = None
    mask_key_env: str | None = None
    properties: tuple[Property, ...] = ()
    calculated_columns: tuple[CalculatedColumn, ...] = ()
    # Left out of the hash, so that a definition can be a cache key.
    tables: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Condition(Section):
    """One comparison of a property with a value or a list of values."""

    label: str = ""
    property: str
    operator: Operator = "is equal"
    value: Scalar | tuple[Scalar, ...] | None = None
    type: ValueType | None = None
    format: str | None = None
    ignore_case: bool = False
    by_number: bool = False


@dataclass(frozen=True, kw_only=True)
class RowFilter(Section):
    """The conditions that select the rows of one list. All of them test the same row."""

    path: str
    logic: str = ""
    conditions: tuple[Condition, ...] = ()
    require_match: bool = False


@dataclass(frozen=True, kw_only=True)
class FilterCriteria(Section):
    """The conditions that select cases, and the delta settings."""

    logic: str = ""
    conditions: tuple[Condition, ...] = ()
    time_zone: str | None = None
    use_last_updated_time_as_start: bool = False
    watermark: str = ".pxCommitDateTime"
    overlap_minutes: Annotated[int, Interval(ge=0, le=5_256_000)] = 90
    skip_standard_filters: bool = False
    row_filters: tuple[RowFilter, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FileSpecification(Section):
    """The output destination and the options of each output format."""

    directory: str = "out"
    file_name: str = "%n_%i"
    overwrite: bool = False
    split_rows: Annotated[int, Interval(ge=1, le=2**40)] | None = None
    zip: bool = False
    manifest: Literal["csv", "xml", "database", "none"] = "csv"
    # SFTP
    host_key: str | None = None
    key_file: str | None = None
    directory_password_env: str | None = None
    # CSV
    delimiter: str = ","
    quoting: Literal["minimal", "all"] = "minimal"
    null_marker: str = ""
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    line_ending: Literal["crlf", "lf"] = "crlf"
    line_breaks: Literal["keep", "space", "escape"] = "keep"
    date_format: str | None = None
    datetime_format: str | None = None
    time_zone: str = "UTC"
    spreadsheet: bool = False
    # XML
    illegal_characters: Literal["reject", "replace"] = "reject"
    # Database
    url: str | None = None
    connection: str | None = None
    user: str | None = None
    password_env: str | None = None
    schema: str | None = None
    load: Literal["append", "replace"] = "append"
    create_tables: bool = False
    foreign_keys: bool = True


@dataclass(frozen=True, kw_only=True)
class Notifications(Section):
    """Where the Apprise URL for alerts is stored, and the events that send an alert."""

    url_env: str | None = None
    keyring_entry: str | None = None
    events: tuple[AlertEvent, ...] = ("failure", "rejects", "schema_change")


@dataclass(frozen=True, kw_only=True)
class Rule(Section):
    """An extract rule."""

    format: int = RULE_FORMAT_VERSION
    name: str
    id: str | None = None
    source: SourceSettings = SourceSettings()
    definition: Definition = field(default_factory=Definition)
    filter_criteria: FilterCriteria = FilterCriteria()
    file_specification: FileSpecification = FileSpecification()
    notifications: Notifications = Notifications()
    # Overridden settings as TOML data, by profile name and then by section.
    profiles: dict[str, dict[ProfileSection, dict[str, Any]]] = field(
        default_factory=dict, hash=False
    )
    # The path of the rule file. It is not a key of that file.
    file: Path = field(default=Path("untitled.bix.toml"), compare=False)

    @property
    def identity(self) -> str:
        """The key of the rule's history, sequence numbers and watermarks."""
        return self.id or str(self.file.resolve())

    @property
    def filter_time_zone(self) -> str:
        """The time zone of relative dates, and of filter values and options without one."""
        return self.filter_criteria.time_zone or self.source.time_zone

    def resolve_path(self, path: str) -> Path:
        """Return `path` as an absolute path, resolved against the rule file's directory."""
        return (self.file.parent / Path(path).expanduser()).resolve()

"""The registry of output formats, with each format's capabilities.

To add a format, write a `Writer` in `outputs/formats` and add an entry to `OUTPUT_FORMATS`.
Other modules test a capability, as in `get_output_format(rule).is_database`, never a format name.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from bix_studio.rules.model import Rule


class OutputFormatSpec(NamedTuple):
    """What the other layers need to know about an output format without importing its writer."""

    label: str
    writer: str
    """`module:class` below `bix_studio.outputs`, so that a run imports only its own format."""
    extension: str = ""
    """The extension of the data files, without the dot. Empty for a database."""
    is_database: bool = False
    """Rows are loaded into a target database, and there are no data files."""
    is_text: bool = False
    """The data files are text, which a preview can show."""
    is_spreadsheet: bool = False
    """The output is opened in a spreadsheet, so auxiliary CSV files need the formula guard."""
    has_file_per_table: bool = False
    """Each table has its own file. Otherwise one file contains all tables."""
    splits_files: bool = False
    """`split_rows` starts a new, numbered file."""
    description: str = ""
    """A note on the format, for the File Specification tab."""


OUTPUT_FORMATS = {
    "csv": OutputFormatSpec(
        label="CSV files",
        writer="formats.csv:CsvWriter",
        extension="csv",
        is_text=True,
        has_file_per_table=True,
        splits_files=True,
    ),
    "xml": OutputFormatSpec(
        label="XML file",
        writer="formats.xml:XmlWriter",
        extension="xml",
        is_text=True,
        splits_files=True,
        description="Each run writes an XSD that its XML validates against.",
    ),
    "database": OutputFormatSpec(
        label="Database",
        writer="database.writer:DatabaseWriter",
        is_database=True,
    ),
    "parquet": OutputFormatSpec(
        label="Parquet files",
        writer="formats.parquet:ParquetWriter",
        extension="parquet",
        has_file_per_table=True,
        splits_files=True,
        description="Columns keep their types. A decimal without a scale has precision 38"
        " and scale 18.",
    ),
    "jsonl": OutputFormatSpec(
        label="JSON Lines file",
        writer="formats.jsonl:JsonLinesWriter",
        extension="jsonl",
        is_text=True,
        splits_files=True,
        description="Each line is one case, with its pages and lists nested. Numbers keep every"
        " digit.",
    ),
    "xlsx": OutputFormatSpec(
        label="Excel workbook",
        writer="formats.xlsx:XlsxWriter",
        extension="xlsx",
        is_spreadsheet=True,
        description="Each table is a sheet. Text, and any number that Excel would round,"
        " is written as text.",
    ),
}

if TYPE_CHECKING:
    OutputFormat = str
else:
    OutputFormat = Literal[*OUTPUT_FORMATS]  # The values that the loader and JSON Schema accept.


def get_output_format(rule: Rule) -> OutputFormatSpec:
    """Return the capabilities of the output format of `rule`."""
    return OUTPUT_FORMATS[rule.definition.output_format]


def uses_target_database(rule: Rule) -> bool:
    """Return whether `rule` writes its rows or its manifest to a database."""
    return get_output_format(rule).is_database or rule.file_specification.manifest == "database"

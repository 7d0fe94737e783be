"""A lookup in a CSV, TSV or XLSX file, which is read into memory once for each run."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from bix_studio.errors import UsageError
from bix_studio.messages import Message, suggest_change
from bix_studio.plan.lookups import PlannedLookup
from bix_studio.rules.model import SourceSettings, ValueType
from bix_studio.sources.files.listing import SourceFile
from bix_studio.sources.files.tables.reader import read_first_header, read_table_columns
from bix_studio.transform.arrow_strings import match_regex, to_string_array
from bix_studio.transform.batch import StringArray
from bix_studio.transform.shaping.lookups import LookupRows
from bix_studio.transform.stored_values import parse_localized_numbers

MAX_FILE_BYTES = 50 * 2**20

_NUMBER_CELL_PATTERN = r"^-?\d+\.\d*[1-9]$"


@dataclass(frozen=True)
class FileLookupTable:
    """The join columns and the requested columns of every row of a file."""

    rows: LookupRows

    @property
    def key_types(self) -> list[ValueType]:
        """A file's values are compared as text."""
        return ["text"] * len(self.rows.keys)

    def read_rows(self, keys: list[StringArray]) -> LookupRows:
        """Return the rows whose first join column has one of the requested values."""
        row_mask = pc.is_in(self.rows.keys[0], value_set=keys[0].unique(), skip_nulls=True)
        return LookupRows(*([values.filter(row_mask) for values in part] for part in self.rows))


def load_file_lookup_table(
    file: Path, lookup: PlannedLookup, number_columns: Collection[str]
) -> FileLookupTable:
    """Read the columns that `lookup` needs from `file`. Raises UsageError.

    The values of `number_columns` are rewritten as plain numbers.
    """
    key_names = list(lookup.settings.on)
    with _translate_errors(file):
        columns = read_table_columns(file, [*key_names, *lookup.column_names])
    arrays = list(map(to_string_array, columns))
    values_by_name = dict(zip(lookup.column_names, arrays[len(key_names) :], strict=True))
    numbers_by_name = {name: values_by_name[name] for name in number_columns}
    separator = lookup.settings.decimal_separator or _infer_separator(file, numbers_by_name)
    for name, values in numbers_by_name.items():
        numbers, is_number = parse_localized_numbers(values, separator)
        # Type conversion rejects the other values, except that it would accept a decimal point.
        if lookup.settings.decimal_separator == ",":
            _reject_decimal_points(file, name, values.filter(~is_number))
        values_by_name[name] = numbers
    return FileLookupTable(LookupRows(arrays[: len(key_names)], list(values_by_name.values())))


def _infer_separator(file: Path, values_by_name: dict[str, StringArray]) -> str:
    """Return the decimal separator. Raises UsageError if a value such as 1.250 has two readings."""
    proven_separators = set()
    ambiguous_names = []
    for name, values in values_by_name.items():
        fits_point = parse_localized_numbers(values, ".")[1]
        fits_comma = parse_localized_numbers(values, ",")[1]
        if file.suffix.lower() == ".xlsx":  # A number cell is read with a decimal point.
            fits_comma = fits_comma & ~match_regex(values, _NUMBER_CELL_PATTERN)
        if (fits_point & ~fits_comma).any():
            proven_separators.add(".")
        if (fits_comma & ~fits_point).any():
            proven_separators.add(",")
        if (fits_point & fits_comma & match_regex(values, "[.,]")).any():
            ambiguous_names.append(name)
    if len(proven_separators) == 1:
        return proven_separators.pop()
    if ambiguous_names:
        raise UsageError(
            f"The column {ambiguous_names[0]} of the lookup file {file} is ambiguous: in numbers"
            " like 1.250 or 1,250, the mark may separate decimals or thousands.",
            Message(t'{suggest_change("decimal_separator", ".")} or "," on the lookup.'),
        )
    return "."


def _reject_decimal_points(file: Path, column_name: str, values: StringArray) -> None:
    if match_regex(values, r"^\s*[-+]?\d*\.\d+").any():
        raise UsageError(
            f"The column {column_name} of the lookup file {file} has a decimal point.",
            Message(
                t"Correct the value, or {suggest_change('decimal_separator', '.')} on the lookup."
            ),
        )


def read_lookup_header(file: Path) -> tuple[str, ...]:
    """Return the column names of `file`. Raises UsageError."""
    with _translate_errors(file):
        return read_first_header([SourceFile.from_path(file, file.name)], SourceSettings())


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    """Require that `file` exists and is small enough, and explain any error in its content."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"The lookup file {file} is larger than {MAX_FILE_BYTES // 2**20} MB.",
                "Remove the columns and rows that the rule does not need.",
            )
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot open the lookup file {file}: {error.strerror}.", "Check the path."
        ) from None
    except ValueError as error:
        raise UsageError(Message(t"The lookup file {file} cannot be read: {error}.")) from None

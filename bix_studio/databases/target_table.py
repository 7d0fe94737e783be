"""A table of a target database, as the backends load it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal

import sqlalchemy as sa

from bix_studio.plan.sql.dialects import ColumnConstraints
from bix_studio.plan.tables import Column
from bix_studio.rules.model import ValueType
from bix_studio.rules.timestamps import parse_naive_utc

# Canonical text to the Python value that a driver binds.
PARAMETER_PARSERS: dict[ValueType, Callable[[str], object]] = {
    "integer": int,
    "boolean": int,
    "double": float,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": parse_naive_utc,
}


@dataclass(frozen=True)
class ColumnMapping:
    """A column of the plan, with the name and constraints of the target column that stores it."""

    column: Column
    name: str
    constraints: ColumnConstraints
    type_name: str = ""  # The SQL type without its size and modifiers, such as VARCHAR.
    constant: str | None = None  # The text of every row. Such a column is not among those packed.


@dataclass(frozen=True)
class TargetTable:
    """A target table and those columns of the plan that it has."""

    schema: str | None
    name: str
    mappings: tuple[ColumnMapping, ...]

    def get_mappings_by_role(self, *roles: str) -> list[ColumnMapping]:
        """Return the mappings of the columns that have one of `roles`."""
        return [mapping for mapping in self.mappings if mapping.column.role in roles]

    def build_clause(self) -> sa.TableClause:
        """Build an untyped table clause."""
        # SQLAlchemy reflects upper-case Oracle and Db2 names in lower case and leaves them unquoted
        # in SQL, where the server folds them again.
        names = [mapping.name for mapping in self.mappings]
        return sa.table(self.name, *map(sa.column, names), schema=self.schema)

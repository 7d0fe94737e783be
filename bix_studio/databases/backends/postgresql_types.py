"""Reflects the types of PostgreSQL target columns, with the details that SQLAlchemy omits."""

import re
from collections.abc import Mapping

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from bix_studio.databases.backends.base import SqlType
from bix_studio.plan.sql.dialects import ColumnConstraints

# The type of each column. For a domain, or a domain over a domain, it is the base type.
_BASE_TYPES_SQL = (
    "WITH RECURSIVE types (name, type_id, modifier) AS ("
    " SELECT a.attname, a.atttypid, a.atttypmod FROM pg_attribute a"
    " JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE c.relname = :table_name AND n.nspname = :schema_name AND a.attnum > 0"
    " UNION ALL SELECT name, typbasetype, typtypmod"
    " FROM types JOIN pg_type t ON t.oid = type_id WHERE typtype = 'd')"
    " SELECT name, format_type(type_id, modifier), typtype = 'e'"
    " FROM types JOIN pg_type t ON t.oid = type_id WHERE typtype <> 'd'"
)
# The scale of money and its text for zero, which both depend on the session's lc_monetary.
_MONEY_FORMAT_SQL = "SELECT scale(0::money::numeric), 0::money::text"
_MONEY_PRECISION = 19
# The types whose limits `derive_constraints` describes completely.
_STANDARD_TYPE_PATTERN = re.compile(
    r"text|character( varying)?|smallint|integer|bigint|numeric|real|double precision|boolean"
    r"|bit( varying)?|date|timestamp with(out)? time zone|time without time zone"
)
# The types that store the exact value of any text that they accept.
_LOSSLESS_TYPE_PATTERN = re.compile(
    r"bpchar|citext|json|xml|uuid|(int[48]|num)(multi)?range"
    r"|(text|character varying|smallint|integer|bigint|numeric|boolean|uuid)\[\]"
)


class ConstrainedType(sa.types.TypeEngine[str]):
    """A column type that is known only by its constraints."""

    def __init__(self, constraints: ColumnConstraints) -> None:
        self.constraints = constraints


def fetch_target_types(
    connection: sa.Connection, table_name: str, schema_name: str | None
) -> dict[str, SqlType]:
    """Return the type that limits the values of each column of a table, by column name."""
    names = {"table_name": table_name, "schema_name": schema_name}
    rows = connection.execute(sa.text(_BASE_TYPES_SQL), names).all()
    return {
        name: _create_type(connection, type_sql, is_enum=is_enum)
        for name, type_sql, is_enum in rows
    }


def _create_type(connection: sa.Connection, type_sql: str, *, is_enum: bool) -> SqlType:
    """Create the type for a result of `format_type`. Any unknown type needs a round trip."""
    name = re.sub(r"\(.*\)", "", type_sql)
    if _STANDARD_TYPE_PATTERN.fullmatch(name):
        sizes = list(map(int, re.findall(r"(?<=[(,])-?\d+", type_sql)))
        type_classes: Mapping[str, type[SqlType]] = postgresql.base.ischema_names
        type_class = type_classes[name]
        if issubclass(type_class, postgresql.TIMESTAMP | postgresql.TIME):
            return type_class(name.endswith("with time zone"), *sizes)
        return type_class(*sizes)
    if name == "money":
        return ConstrainedType(_fetch_money_constraints(connection))
    if name == "jsonb":
        return ConstrainedType(ColumnConstraints(json_number_type="decimal"))
    if is_enum or _LOSSLESS_TYPE_PATTERN.fullmatch(type_sql):
        return ConstrainedType(ColumnConstraints())
    return ConstrainedType(ColumnConstraints(round_trip_type=type_sql))


def _fetch_money_constraints(connection: sa.Connection) -> ColumnConstraints:
    """Money is a count of the currency's smallest unit, so another locale would change amounts."""
    scale, zero_text = connection.execute(sa.text(_MONEY_FORMAT_SQL)).one()
    separator = zero_text[zero_text.index("0") + 1] if scale else "."
    return ColumnConstraints(
        "decimal", precision=_MONEY_PRECISION, scale=scale, decimal_separator=separator
    )

"""Summaries of a command's output that are equal between tools that agree."""

import re
from collections import Counter

import duckdb

_RUN_COLUMNS = ("pxRunIdentifier", "pxExtractDateTime")


def hash_csv_tables(directory):
    """Return a hash of all values of each table. Only the format of a datetime may differ."""
    digests = Counter()
    for table in map(_read_csv, _list_csv_files(directory)):
        first_row = dict(zip(table.columns, table.limit(1).fetchall()[0], strict=True))
        expressions = [
            f"""replace("{name}", 'Z', '')::TIMESTAMP"""
            if re.match(r"\d{4}-\d\d-\d\d[T ]", value or "")
            else f'"{name}"'
            for name, value in first_row.items()
            if name not in _RUN_COLUMNS
        ]
        [digest] = table.aggregate(f"count(*), sum(hash({', '.join(expressions)}))").fetchall()
        digests[digest] += 1
    return digests


def count_csv_rows(directory):
    """Return the sorted row counts of the tables. A table may be a directory of files."""
    row_counts = Counter()
    for file in _list_csv_files(directory):
        table_path = file.parent if file.parent.name.startswith("main") else file
        row_counts[table_path] += len(_read_csv(file))
    return sorted(row_counts.values())


def count_parquet_rows(directory):
    return sorted(len(duckdb.read_parquet(str(file))) for file in directory.glob("*.parquet"))


def count_written_cases(directory):
    """Return the main table's row count in the latest manifest."""
    manifest = max(directory.glob("manifest*"), key=lambda file: file.stat().st_mtime)
    return int(re.search(r",Claims,(\d+),0,", manifest.read_text())[1])


def read_peer_count(directory):
    return int((directory / "count").read_text())


def hash_xml_items(directory):
    """Return the number of cases, and a hash of their keys and markup."""
    item_count = 0
    digest = 0
    remainder = b""
    with next(directory.glob("*.xml")).open("rb") as stream:
        while block := stream.read(2**24):
            *items, remainder = (remainder + block).split(b"</item>")
            item_count += len(items)
            digest += sum(
                hash(re.search(rb'(?s)<item id="(.*?)".*?>(.*)', item).groups()) for item in items
            )
    return item_count, digest


def list_data_tables(database):
    """Return the schema and name of each table that a load has filled."""
    query = "SELECT 'main', name FROM sqlite_master WHERE type = 'table'"
    if database.server:
        schemas = "'public', 'peer_rows'" if database.product == "postgresql" else "database()"
        query = (
            "SELECT table_schema, table_name FROM information_schema.tables"
            f" WHERE table_type = 'BASE TABLE' AND table_schema IN ({schemas})"
        )
    return [row for row in database.execute(query) if re.match("(?i)claims|main", row[1])]


def count_database_rows(database):
    return sorted(database.count_rows(".".join(row)) for row in list_data_tables(database))


def _list_csv_files(directory):
    return [
        file
        for file in directory.rglob("*.csv")
        if "work" not in file.relative_to(directory).parts
        and not re.match("manifest|fields|tables", file.name)
    ]


def _read_csv(file):
    return duckdb.read_csv(
        str(file), header=True, all_varchar=True, sep=",", quotechar='"', escapechar='"'
    )

"""The benchmarks' inputs, each generated when it is first needed, and rules that read them."""

import json
import os
import random
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import batched
from pathlib import Path
from sqlite3 import connect
from xml.sax.saxutils import escape

import pyarrow.csv
import pyarrow.parquet as pq
import xlsxwriter

from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import ChildList, Property, SourceSettings
from bix_studio.rules.serializer import serialize_rule
from tests.benchmarks import case_generator
from tests.support import servers

CLAIMS_RULE_FILE = Path(__file__).with_name("claims.bix.toml")
GROUP_NAMES = ("pyWorkParty", "Scores")
EXTRA_PATHS_BY_SHAPE = {
    "wide": [f".{name}" for name in case_generator.WIDE_NAMES],
    "deep": [".Parts()" * depth + ".Name" for depth in range(1, 6)],
}
PLAIN_COLUMN_TYPES = {
    "pyID": "text",
    "pyStatusWork": "text",
    "pxCreateDateTime": "datetime",
    "pyLabel": "text",
    "TotalAmount": "decimal",
    "Priority": "integer",
    **{f"Attr{number:02}": "text" for number in range(10)},
}
SPARSE_COLUMN_COUNT = 2000
SPARSE_VALUES_PER_CASE = 10
LARGE_CASE_BYTES = 48 * 10**6


class Workloads(ExitStack):
    """Writes inputs and rules in `directory`. Closing it stops the servers that it started."""

    def __init__(self, directory, case_count, large_case_count, repeat_count):
        super().__init__()
        self.directory = directory
        self.case_count = case_count
        self.large_case_count = large_case_count
        self.repeat_count = repeat_count
        os.environ[servers.PASSWORD_ENV] = servers.PASSWORD

    @cached_property
    def postgresql_server(self):
        return self.enter_context(servers.PostgreSqlServer())

    @cached_property
    def mariadb_server(self):
        server = self.enter_context(servers.MariaDbServer())
        # The tests use a small log file.
        server.admin_database.execute("SET GLOBAL innodb_log_file_size = DEFAULT")
        return server

    def write_rule(self, name, base_file=CLAIMS_RULE_FILE, **changes):
        """Write `base_file` with `changes`, in whose names two underscores stand for a dot."""
        rule = load_rule(base_file)
        for field_name, value in changes.items():
            rule = set_field(rule, field_name.replace("__", "."), value)
        rule_file = self.directory / f"{name}.bix.toml"
        rule_file.write_text(serialize_rule(rule), encoding="utf-8")
        return rule_file

    def write_sqlite_rule(self, case_count=None, kilobytes=5, shape="pega"):
        case_count = case_count or self.case_count
        name = f"{shape}-{case_count}-{kilobytes}"
        self._ensure_input(
            f"{name}.db",
            lambda file: case_generator.write_work_table(file, case_count, kilobytes, shape),
        )
        extra_properties = [Property(path=path) for path in EXTRA_PATHS_BY_SHAPE.get(shape, ())]
        return self.write_rule(
            name,
            source__url=f"sqlite:///{name}.db",
            definition__properties=(
                *load_rule(CLAIMS_RULE_FILE).definition.properties,
                *extra_properties,
            ),
        )

    def write_file_rule(self, extension, case_count=None):
        """The source is the claims as JSON Lines, a JSON array or clipboard XML."""
        case_count = case_count or self.case_count
        prefix, separator, suffix = {
            "jsonl": ("", "\n", "\n"),
            "json": ("[\n", ",\n", "\n]\n"),
            "xml": ("<cases>\n", "\n", "\n</cases>\n"),
        }[extension]

        def write_cases(file):
            with file.open("w", encoding="utf-8") as stream:
                for index, (*_, document) in enumerate(case_generator.iter_rows(case_count)):
                    is_xml = extension == "xml"
                    text = _format_xml("pagedata", json.loads(document)) if is_xml else document
                    stream.write((separator if index else prefix) + text)
                stream.write(suffix)

        file_name = self._ensure_input(f"{case_count}.{extension}", write_cases)
        return self.write_rule(extension, source=SourceSettings(path=file_name))

    def write_plain_table_rule(self):
        """The source has seventeen ordinary columns and no document."""

        def write_table(file):
            columns = ", ".join(
                name
                if value_type == "datetime"
                else f"CAST(pzPVStream ->> '{name}'"
                f" AS {'INTEGER' if value_type == 'integer' else 'TEXT'}) AS {name}"
                for name, value_type in PLAIN_COLUMN_TYPES.items()
            )
            with closing(connect(file)) as database:
                database.execute("ATTACH ? AS cases", [str(claims_file)])
                database.execute(f"CREATE TABLE plain AS SELECT pzInsKey, {columns} FROM pc_work")
                database.execute("CREATE UNIQUE INDEX plain_key ON plain (pzInsKey)")

        claims_file = self.get_source_file(self.write_sqlite_rule())
        file_name = self._ensure_input(f"plain-{self.case_count}.db", write_table)
        return self._write_unclassed_rule(
            "plain",
            SourceSettings(url=f"sqlite:///{file_name}", table="plain"),
            [Property(path=f".{name}", type=type_) for name, type_ in PLAIN_COLUMN_TYPES.items()],
        )

    def write_long_list_rule(self, row_count, path):
        """Each case has one list of `row_count` rows, in its document and in a child table."""

        def write_tables(file):
            document = json.dumps({"Inside": [{"Code": f"C{row}"} for row in range(row_count)]})
            cases = ((f"ACME-WORK C-{index}", document) for index in range(self.case_count // 100))
            with closing(connect(file)) as database, database:
                database.execute("CREATE TABLE work (id TEXT PRIMARY KEY, document TEXT)")
                database.executemany("INSERT INTO work VALUES (?, ?)", cases)
                database.execute(
                    "CREATE TABLE child AS SELECT work.id, key AS position,"
                    " value ->> 'Code' AS Code FROM work, json_each(document, '$.Inside')"
                )
                database.execute("CREATE INDEX child_id ON child (id, position)")

        file_name = self._ensure_input(f"lists-{self.case_count}-{row_count}.db", write_tables)
        child = ChildList(path=".Child()", table="child", on={"id": "id"}, order_by=("position",))
        source = SourceSettings(
            url=f"sqlite:///{file_name}",
            table="work",
            key="id",
            document="document",
            lists=(child,),
        )
        return self._write_unclassed_rule(f"lists-{row_count}", source, [Property(path=path)])

    def write_sparse_rule(self, case_count):
        """Each case has `SPARSE_VALUES_PER_CASE` of the `SPARSE_COLUMN_COUNT` properties."""
        names = [f"Field{index}" for index in range(SPARSE_COLUMN_COUNT)]

        def write_cases(file):
            generator = random.Random(1)
            with file.open("w") as stream:
                for index in range(case_count):
                    present_names = generator.sample(names, SPARSE_VALUES_PER_CASE)
                    values = dict.fromkeys(present_names, f"value {index}")
                    print(json.dumps({"pzInsKey": f"K{index}", **values}), file=stream)

        source = SourceSettings(path=self._ensure_input(f"sparse-{case_count}.jsonl", write_cases))
        properties = [Property(path=f".{name}") for name in names]
        return self._write_unclassed_rule("sparse", source, properties)

    def write_large_case_rule(self):
        """The source is one claim of `LARGE_CASE_BYTES`, nearly all of it line items."""

        def write_case(file):
            case = json.loads(next(case_generator.iter_rows(1))[-1])
            items = [case_generator.generate_line_item() for _ in range(1000)]
            case["LineItems"] = items * (LARGE_CASE_BYTES // len(json.dumps(items)))
            file.write_text(json.dumps(case) + "\n")

        source = SourceSettings(path=self._ensure_input("large-case.jsonl", write_case))
        return self.write_rule("large-case", source=source)

    def write_server_source_rule(self, server, document_type):
        database = server.create_database()
        source = SourceSettings(**database.create_work_table(document_type))
        rows = (
            (key, class_name, *other_values)
            for key, class_name, _, *other_values in case_generator.iter_rows(self.case_count)
        )
        with database.engine.connect() as connection:
            for batch in batched(rows, 2000, strict=False):
                statement = f"INSERT INTO pc_work VALUES (%s{', %s' * 6})"
                connection.exec_driver_sql(statement, list(batch))
        database.execute(
            "VACUUM ANALYZE" if database.product == "postgresql" else "ANALYZE TABLE pc_work"
        )
        return self.write_rule(f"{database.product}-{document_type}", source=source)

    def write_load_rule(self, database, case_count=None, **file_settings):
        settings = {**database.settings, "create_tables": True, **file_settings}
        return self.write_rule(
            f"into-{database.product}",
            self.write_sqlite_rule(case_count),
            definition__output_format="database",
            **{f"file_specification__{name}": value for name, value in settings.items()},
        )

    def get_source_file(self, rule_file):
        source = load_rule(rule_file).source
        return self.directory / (source.path or source.url.removeprefix("sqlite:///"))

    def write_table_file_rule(self, extension, row_count):
        """The source is eight columns as CSV, Parquet or XLSX, or as JSON Lines to compare with."""

        def write_rows(file):
            rows = [
                {
                    "id": index,
                    "name": f"Customer {index * 7919 % 100_003}",
                    "amount": index % 100_000 / 4,
                    "day": f"2025-03-{index % 28 + 1:02}",
                    **{f"note{number}": ("a, b", "ok")[index % 2] for number in range(4)},
                }
                for index in range(row_count)
            ]
            if extension == "jsonl":
                file.write_text("\n".join(map(json.dumps, rows)))
            elif extension == "xlsx":
                with xlsxwriter.Workbook(file) as workbook:
                    worksheet = workbook.add_worksheet()
                    for index, row in enumerate([rows[0].keys(), *map(dict.values, rows)]):
                        worksheet.write_row(index, 0, row)
            else:
                write_table = pyarrow.csv.write_csv if extension == "csv" else pq.write_table
                write_table(pyarrow.Table.from_pylist(rows), file)

        types = {"name": "text", "amount": "decimal", "day": "date"}
        types |= {f"note{number}": "text" for number in range(4)}
        return self._write_unclassed_rule(
            f"table-{extension}",
            SourceSettings(
                path=self._ensure_input(f"table-{row_count}.{extension}", write_rows), key="id"
            ),
            [Property(path=f".{name}", type=value_type) for name, value_type in types.items()],
        )

    def _write_unclassed_rule(self, name, source, properties):
        return self.write_rule(
            name, source=source, definition__class_=None, definition__properties=tuple(properties)
        )

    def _ensure_input(self, file_name, write_input):
        """Call `write_input` unless the file is left from an earlier run. Return `file_name`."""
        if not (self.directory / file_name).exists():
            temporary_file = self.directory / f"{file_name}.tmp"
            temporary_file.unlink(missing_ok=True)
            write_input(temporary_file)
            temporary_file.rename(self.directory / file_name)
        return file_name


def _format_xml(name, value, attributes=""):
    if isinstance(value, str):
        return f"<{name}{attributes}>{escape(value)}</{name}>"
    is_group = name in GROUP_NAMES
    if isinstance(value, list) or is_group:
        rows = value.items() if is_group else enumerate(value, 1)
        row_type = "Property" if name in ("Tags", "Scores") else "Page"
        attributes = f' REPEATINGTYPE="{row_type}{"Group" if is_group else "List"}"'
        children = (_format_xml("rowdata", row, f' REPEATINGINDEX="{key}"') for key, row in rows)
    else:
        children = map(_format_xml, value, value.values(), strict=True)
    return f"<{name}{attributes}>{''.join(children)}</{name}>"

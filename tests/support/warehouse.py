"""A delta rule from a SQLite source to a database target, with direct access to both."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

from tests.support.helpers import DELTA_FILTER, run_extract, write_rule

OPEN_CONDITION = {"property": ".pyStatusWork", "value": "Open"}


class Warehouse:
    """The rule `r` loads `.v` to the table `r` and the list `.l()` to `r_l`."""

    def __init__(self, directory, source, target, load="replace"):
        self.directory = directory
        self.source = source
        self.target = target
        self.load = load
        self.source_settings = source.create_work_table()
        self.now = datetime(2025, 1, 1)
        self.rule_file = self.write_rule()

    def write_rule(self, properties=(".v", ".l()"), conditions=(), **definition):
        return write_rule(
            self.directory,
            self.source_settings,
            properties,
            name="r",
            output_format="database",
            filter={**DELTA_FILTER, "conditions": list(conditions)},
            files={**self.target.settings, "load": self.load, "create_tables": True},
            **definition,
        )

    def upsert_case(self, key, value, items=("x", "y"), status="Open", timestamp=None):
        """Save a case. By default the clock advances past the delta's overlap first."""
        if timestamp is None:
            self.now += timedelta(days=1)
        self.delete_case(key)
        row = {
            "pzInsKey": key,
            "pxObjClass": "Work",
            "pyStatusWork": status,
            "pxUpdateDateTime": str(timestamp or self.now),
            "pxCommitDateTime": str(timestamp or self.now),
            "pzPVStream": json.dumps({"v": value, "w": f"w{value}", "l": list(items)}),
        }
        self.source.insert_rows("pc_work", [row])

    def delete_case(self, key):
        self.source.execute(f"DELETE FROM pc_work WHERE pzInsKey = '{key}'")

    def run(self, **options):
        return run_extract(self.rule_file, **options)

    def read_values(self, column="v"):
        """Return the key and `column` of every main row."""
        return sorted(self.target.execute(f"SELECT pzInsKey, {column} FROM r"), key=repr)

    def read_items(self, table="r_l"):
        """Return the key and value of every child row."""
        return sorted(self.target.execute(f"SELECT pzInsKey, l FROM {table}"))

    def delete_rows(self, condition="1 = 1"):
        for table in ("r_l", "r"):
            self.target.execute(f"DELETE FROM {table} WHERE {condition}")

    def back_up_target(self):
        """Return every row of the target, for `restore_target`."""
        with self.target.engine.connect() as connection:
            return {
                table: [
                    dict(row)
                    for row in connection.exec_driver_sql(f"SELECT * FROM {table}").mappings()
                ]
                for table in ("r", "r_l", "r_removed", "pr_extract_time")
            }

    def restore_target(self, backup):
        self.target.execute(*(f"DELETE FROM {table}" for table in reversed(backup)))
        for table, rows in backup.items():
            if rows:
                self.target.insert_rows(table, rows)


def copy_state_database(source_file, target_file):
    """Copy a state database, including its write-ahead log."""
    with (
        closing(sqlite3.connect(source_file)) as source,
        closing(sqlite3.connect(target_file)) as target,
    ):
        source.backup(target)

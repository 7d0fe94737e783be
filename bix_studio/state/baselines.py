"""What earlier runs of a rule saw of the source's schema. Field names are stored as JSON keys."""

import msgspec

from bix_studio.state.database import open_transaction
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord


class PropertyHistory(msgspec.Struct, frozen=True, array_like=True):
    """How many rows had a value for one selected property."""

    row_count: int = 0
    value_count: int = 0
    absent_count: int = 0  # The rows of the latest runs without any value; not in `row_count`.

    @property
    def value_rate(self) -> float:
        """The fraction of the rows that had a value."""
        return self.value_count / self.row_count

    @property
    def is_required(self) -> bool:
        """Whether every row had a value."""
        return self.value_count == self.row_count


class SchemaBaseline(msgspec.Struct, frozen=True, kw_only=True):
    """The cumulative statistics of a rule's runs."""

    members: list[str] = []  # The paths that have occurred, without modes.
    pages: list[str] = []  # The pages whose members are listed.
    properties: dict[str, PropertyHistory] = {}  # By selected path.
    selection_hash: str = ""  # Identifies the filter that `properties` was measured with.


_LATEST_RUN_QUERY = """
    SELECT max(run) FROM schema_baselines JOIN pr_extract_time ON number = run
    WHERE rule = ? AND status IN (?, ?, 'purged')"""


def load_baseline(rule_identity: str) -> SchemaBaseline:
    """Return the baseline of the rule's latest published run, or an empty one."""
    with open_transaction() as connection:
        row = connection.execute(
            f"SELECT baseline FROM schema_baselines WHERE run = ({_LATEST_RUN_QUERY})",
            [rule_identity, *SUCCESS_STATUSES],
        ).fetchone()
    return msgspec.json.decode(row[0], type=SchemaBaseline) if row else SchemaBaseline()


def save_baseline(record: RunRecord, baseline: SchemaBaseline) -> None:
    """Store the baseline that takes effect when `record` succeeds, and delete superseded ones."""
    with open_transaction(write=True, durable=False) as connection:
        connection.execute(
            f"""DELETE FROM schema_baselines WHERE run IS NOT ({_LATEST_RUN_QUERY})
                AND run IN (SELECT number FROM pr_extract_time WHERE rule = ?)""",
            [record.identity, *SUCCESS_STATUSES, record.identity],
        )
        connection.execute(
            "INSERT INTO schema_baselines VALUES (?, ?)",
            [record.number, msgspec.json.encode(baseline).decode()],
        )

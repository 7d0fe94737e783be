"""Applies the steps of the ALTER script that lose no data to a rule's target database."""

from collections.abc import Sequence
from contextlib import closing

from bix_studio.databases.database import Database
from bix_studio.databases.expressions import execute_statements
from bix_studio.engine.design.schema_export import has_target, plan_target_changes
from bix_studio.engine.endpoints import resolve_endpoint
from bix_studio.engine.extraction import require_valid_rule
from bix_studio.engine.run.recovery import lock_rule
from bix_studio.errors import UsageError
from bix_studio.rules.model import Rule


def apply_lossless_changes(
    rule: Rule, confirmed_statements: Sequence[str] | None = None
) -> list[str]:
    """Execute and return the lossless statements, in one transaction where the product allows it.

    Raises UsageError if they differ from `confirmed_statements`, which the user has reviewed.
    """
    require_valid_rule(rule)
    if not has_target(rule):
        raise UsageError(
            f"{rule.name} has no target database to alter.",
            "Select a connection or enter a URL in its file specification.",
        )
    with lock_rule(rule):
        changes = plan_target_changes(rule)
        statements = [change.statement for change in changes if change.is_lossless]
        if confirmed_statements is not None and statements != list(confirmed_statements):
            raise UsageError(
                "The target has changed since the script was generated, so nothing was applied.",
                "Review the new script.",
            )
        endpoint = resolve_endpoint(rule, rule.file_specification)
        with (
            closing(Database(endpoint, read_only=False)) as database,
            database.connect() as connection,
            connection.begin(),
        ):
            execute_statements(connection, *statements)
    return statements

"""The Python API, which `bix_studio` exports. It never imports Qt and changes no global setting."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

lazy import pyarrow as pa

from bix_studio.errors import BixError
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.model import Rule
from bix_studio.rules.profiles import apply_profile, load_profile
from bix_studio.rules.run_options import RunOptions
lazy from bix_studio.databases.dialects import get_dialect
lazy from bix_studio.engine.design import preview, schema_export
lazy from bix_studio.engine.extraction import require_valid_rule
lazy from bix_studio.engine.run import supervisor
lazy from bix_studio.engine.run_result import RunResult
lazy from bix_studio.engine.runner import run_with_alerts, send_startup_alert
lazy from bix_studio.outputs.formats.parquet import build_arrow_table

type RuleOrPath = Rule | str | os.PathLike[str]

_INTERRUPT_POLL_SECONDS = 0.2  # On Windows, Ctrl-C does not interrupt a wait without a timeout.


class RunFailedError(BixError):
    """A run started and failed. `result` has its fields."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(f"{result.run_id} {result.status}: {result.error}")
        self.result = result
        self.args = (result,)  # Unpickling passes `args` to __init__.


def load_rule(path: str | os.PathLike[str]) -> Rule:
    """Read and validate a rule file. Raises BixError with every problem."""
    return load_profile(Path(path), None, validate_rule)


def run_rule(
    rule: RuleOrPath, *, profile: str | None = None, check: bool = True, **options: Any
) -> RunResult:
    """Run `rule` as `bix run` does, and return the fields of the JSON line.

    `options` are the fields of `RunOptions`, such as `run_id`. Raises BixError if the run cannot
    start and, with `check`, RunFailedError if it fails. KeyboardInterrupt cancels the run.
    """
    resolved_rule = _resolve_rule(rule, profile)
    if directory := options.get("directory"):
        options["directory"] = os.fspath(directory)
    run_options = RunOptions(profile=profile, **options)
    cancel_event = threading.Event()
    start_run = partial(supervisor.run_rule, resolved_rule, run_options, cancel_event=cancel_event)
    try:
        outcome = _call_cancellably(
            partial(run_with_alerts, resolved_rule, run_options, start_run), cancel_event
        )
    except BixError as error:
        send_startup_alert(resolved_rule, run_options, error)
        raise
    result = RunResult.from_record(outcome.record)
    if check and result.status == "failed":
        raise RunFailedError(result)
    return result


def preview_rule(
    rule: RuleOrPath, *, profile: str | None = None, limit: int = 100, key: str | None = None
) -> dict[str, pa.Table]:
    """Return the rows of the first `limit` cases, or of the case `key`, by table name.

    Columns have the types of Parquet output. Rejected cases are left out, and nothing is written.
    """
    result = preview.preview_rule(_resolve_rule(rule, profile), max_cases=limit, key=key)
    return {
        table_preview.table.name: build_arrow_table(table_preview.table, table_preview.rows)
        for table_preview in result.tables
    }


def generate_ddl(
    rule: RuleOrPath, dialect: str | None = None, *, profile: str | None = None
) -> str:
    """Return the script of `bix ddl`. The default `dialect` is the target's, or postgresql."""
    resolved_rule = _resolve_rule(rule, profile)
    require_valid_rule(resolved_rule)
    return schema_export.generate_create_ddl(
        schema_export.resolve_all_properties(resolved_rule),
        get_dialect(dialect) if dialect else schema_export.get_default_dialect(resolved_rule),
    )


def _resolve_rule(rule: RuleOrPath, profile_name: str | None) -> Rule:
    if isinstance(rule, Rule):
        return apply_profile(rule, profile_name)
    return load_profile(Path(rule), profile_name)


def _call_cancellably[Result](
    function: Callable[[], Result], cancel_event: threading.Event
) -> Result:
    """Call `function` on a thread, so that an interrupt lets it clean up before it is raised."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function)
        try:
            while not future.done():
                wait([future], _INTERRUPT_POLL_SECONDS)
        except BaseException:
            cancel_event.set()
            raise
    return future.result()

"""Test Connectivity: checks that the source can be read and the output can be written."""

from contextlib import closing
from dataclasses import dataclass, replace

from bix_studio.databases.connections import Endpoint, SavedConnection
from bix_studio.engine.alerts import create_notifier, resolve_alert_url
from bix_studio.engine.all_properties import expand_all_properties
from bix_studio.engine.delta.planning import find_watermark_column
from bix_studio.engine.design.preview import create_preview_metadata, preview_rule
from bix_studio.engine.design.round_trip import RoundTripResult, run_round_trip
from bix_studio.engine.design.rule_generation import discover_rule_properties
from bix_studio.engine.drift.absent_paths import find_absent_paths
from bix_studio.engine.endpoints import (
    open_source,
    open_storage,
    resolve_output_directory,
    resolve_saved_endpoint,
    resolve_target_endpoint,
)
from bix_studio.engine.extraction import require_valid_rule
from bix_studio.engine.output_preflight import check_output, create_writer, prepare_manifest_tables
from bix_studio.engine.run.resources import load_executed_rule
from bix_studio.engine.target_extension import extends_target
from bix_studio.errors import BixError, UsageError, to_user_error
from bix_studio.formatting import format_count
from bix_studio.messages import Message, join_messages
from bix_studio.outputs.model import OutputContext
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.rules.run_options import RunOptions
from bix_studio.sources.registry import find_source_kind
from bix_studio.state import runs

TEST_CASE_COUNT = 100
FULL_SCAN_MAX_BYTES = 50 * 2**20
MAX_LISTED_PATHS = 10


@dataclass(frozen=True)
class ConnectivityResult:
    """The result of testing the source or the output. `error` is None on success."""

    subject: str
    message: str
    error: BixError | None = None


def check_connectivity(rule: Rule) -> list[ConnectivityResult]:
    """Test the source and the output independently, without writing any data."""
    require_valid_rule(rule)
    results = []
    checks = {"Source": _check_source, "Output": _check_output}
    if rule.notifications.url_env or rule.notifications.keyring_entry:
        checks["Alerts"] = _check_alerts
    for subject, check in checks.items():
        try:
            results.append(ConnectivityResult(subject, check(rule)))
        except (BixError, OSError) as error:
            user_error = to_user_error(error)
            results.append(ConnectivityResult(subject, str(user_error), user_error))
    return results


def _check_source(rule: Rule) -> str:
    if rule.filter_criteria.use_last_updated_time_as_start:
        with open_source(rule) as source:
            find_watermark_column(rule, source)
    preview = preview_rule(rule, max_cases=TEST_CASE_COUNT)
    case_count = preview.case_count + len(preview.rejects)
    message = "The source can be read, but no matching case was found."
    if case_count:
        message = f"The source can be read: {format_count(case_count, 'matching case')} tested."
    if preview.rejects:
        reject = preview.rejects[0]
        message += (
            f" {len(preview.rejects)} would be rejected, such as {reject.key} for"
            f" {reject.property}: {reject.reason}."
        )
    return join_messages([message, *_check_paths(rule)])


def _check_paths(rule: Rule) -> list[str]:
    """Describe the paths that no case has. Raises UsageError for one that is surely misspelt."""
    if not (rule.source.path or rule.source.document):
        return []  # The reader has verified each column, and a scan of an API is too slow.
    discovery = discover_rule_properties(rule, full_scan_max_bytes=FULL_SCAN_MAX_BYTES)
    absent_paths = find_absent_paths(rule, discovery)
    messages = [absent.describe(discovery.coverage) for absent in absent_paths[:MAX_LISTED_PATHS]]
    if discovery.is_complete and any(absent.suggestion for absent in absent_paths):
        raise UsageError(" ".join(messages))
    return [*messages, *discovery.notices]


def _check_output(rule: Rule) -> str:
    with (
        open_source(rule) as source,
        open_storage(rule, resolve_output_directory(rule, RunOptions())) as storage,
    ):
        if extends_target(rule) and (last_run := runs.find_last_unrestricted_run(rule.identity)):
            # The next run adds the columns of any new property, so only the others must fit.
            properties = load_executed_rule(last_run).definition.properties
            definition = replace(rule.definition, properties=properties, all_properties=False)
            rule = replace(rule, definition=definition)
        rule = expand_all_properties(rule, RunOptions(), source, full_scan=False)
        context = OutputContext(
            rule,
            build_plan(rule),
            create_preview_metadata(rule),
            storage,
            endpoint=resolve_target_endpoint(rule),
        )
        with closing(create_writer(context)) as writer:
            notices = check_output(writer, source)
    prepare_manifest_tables(context, create=False)
    messages = [f"{storage.address} can be written."]
    if context.endpoint:
        messages.append(f"{context.endpoint.location} fits the rule.")
    return join_messages([*messages, *notices])


def _check_alerts(rule: Rule) -> str:
    try:
        create_notifier(resolve_alert_url(rule.notifications))
    except BixError as error:  # This does not keep the rule from running.
        return Message(t"Warning: no alert can be sent. {error}")
    return "The alert URL is valid. No alert was sent."


def check_connection(connection: SavedConnection, password: str | None = None) -> str:
    """Log in with `password`, or else the saved one, and describe the result.

    Raises a BixError that distinguishes network, login, permission and driver failures.
    """
    kind = find_source_kind(SourceSettings(connection=connection.name), connection)
    return kind.check_connection(connection, _resolve_login(connection, password))


def check_round_trip(connection: SavedConnection, password: str | None = None) -> RoundTripResult:
    """Write test values to temporary tables of a database, and compare what is read back."""
    if connection.is_api:
        raise UsageError(
            f"{connection.name} is not a database, so it has no round trip.", "Test only its login."
        )
    check_connection(connection, password)  # It does not create a missing SQLite file.
    return run_round_trip(_resolve_login(connection, password))


def _resolve_login(connection: SavedConnection, password: str | None) -> Endpoint:
    if password:
        return Endpoint(connection.url, connection.user, password)
    return resolve_saved_endpoint(connection)

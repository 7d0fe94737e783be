"""Exports and imports a rule's history and delta state, for backups and for moving a feed."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from bix_studio.engine.endpoints import (
    compute_state_key,
    resolve_destination,
    resolve_output_directory,
)
from bix_studio.engine.run.recovery import lock_rule, recover_interrupted_runs
from bix_studio.errors import UsageError
from bix_studio.formatting import format_count
from bix_studio.messages import Message, Reference, name_option
from bix_studio.rules.loader import parse_toml
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.serializer import format_toml_value
from bix_studio.state import runs
from bix_studio.state.archive import (
    ArchivedFeed,
    ArchiveHeader,
    StateArchive,
    open_archive,
    write_archive,
)
from bix_studio.state.delta import DeltaStore
from bix_studio.state.ownership import carry_over_state
from bix_studio.state.runs import SUCCESS_STATUSES, RunRecord


class NewerStateError(UsageError):
    """An import would discard delivered runs that its archive lacks. --replace confirms."""


def export_state(rule: Rule, profile_name: str | None, file: Path) -> str:
    """Write the state of `rule`, to which `profile_name` has been applied. Return a message."""
    if file.exists():
        with open_archive(file):  # Raises for any other file, which must not be overwritten.
            pass
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=True)
        records = runs.list_runs(rule.identity)
        feeds = list(_iter_feeds(rule, records))
        if not feeds:
            raise UsageError(
                f"{rule.name} has no state to export.",
                Message(t"Check {Reference('--profile', 'the selected profile')}."),
            )
        header = ArchiveHeader(
            rule_name=rule.name,
            rule_identity=rule.identity,
            profile=profile_name,
            feed_settings=_describe_feed_settings(rule),
            source_name=_get_source_name(rule),
            feeds=feeds,
        )
        write_archive(file, header)
    return (
        f"Exported the state of {rule.name}, with {format_count(len(records), 'run')}, to {file}."
    )


def import_state(rule: Rule, profile_name: str | None, file: Path, *, replace: bool = False) -> str:
    """Make the state in `file` that of `rule` at its present source and destination.

    Without `replace`, raise NewerStateError rather than discard a delivered run. Return a message.
    """
    with open_archive(file) as archive, lock_rule(rule):
        header = archive.header
        _require_same_feed(header, rule, profile_name)
        recover_interrupted_runs(rule, keep_checkpoints=True)
        if not replace:
            _require_no_other_runs(archive, rule)
        recover_interrupted_runs(rule, keep_checkpoints=False)
        options_by_key = {feed.state_key: _get_feed_options(feed) for feed in header.feeds}
        new_keys = {
            key: compute_state_key(rule, options) for key, options in options_by_key.items()
        }
        relocated_runs = [
            (
                _relocate_record(record, rule, options_by_key.get(record.scope)),
                _pin_identity(rule_text, record),
            )
            for record, rule_text in archive.runs
        ]
        archive.restore_rows(relocated_runs, rule.identity, list(new_keys.values()))
        for old_key, new_key in new_keys.items():
            carry_over_state(
                old_identity=header.rule_identity,
                new_identity=rule.identity,
                old_state_key=old_key,
                new_state_key=new_key,
            )
    return f"Imported the state of {rule.name}, with {format_count(len(archive.runs), 'run')}."


def _iter_feeds(rule: Rule, records: list[RunRecord]) -> Iterator[ArchivedFeed]:
    """Yield, for each combination of -c and -P, the rule's present state or else its latest."""
    latest_keys: dict[tuple[bool, str | None], str | None] = {
        (False, None): None,
        (True, None): None,
    }
    for record in sorted(records, key=lambda run: (run.status in SUCCESS_STATUSES, run.number)):
        directory = record.directory if record.flags.directory else None
        latest_keys[record.flags.subclasses, directory] = record.scope
    exported_keys = set()
    for (subclasses, directory), state_key in latest_keys.items():
        present_key = compute_state_key(
            rule, RunOptions(subclasses=subclasses, directory=directory)
        )
        if DeltaStore.load_state(present_key):
            state_key = present_key
        if state_key and state_key not in exported_keys:
            exported_keys.add(state_key)
            yield ArchivedFeed(subclasses, directory, state_key)


def _get_feed_options(feed: ArchivedFeed) -> RunOptions:
    return RunOptions(subclasses=feed.subclasses, directory=feed.directory)


def _describe_feed_settings(rule: Rule) -> list[str]:
    return [rule.definition.output_format, *(name.casefold() for name in rule.source.key_names)]


def _get_source_name(rule: Rule) -> str:
    source = rule.source
    return " ".join((source.query or (source.table or source.data_view or "").casefold()).split())


def _require_same_feed(header: ArchiveHeader, rule: Rule, profile_name: str | None) -> None:
    """Another feed's state would make `rule` skip cases that its destination never received."""
    if header.rule_name != rule.name and header.rule_identity != rule.identity:
        raise UsageError(
            f"The archive has the state of {header.rule_name}, not of {rule.name}.",
            "Import it into that rule.",
        )
    if header.profile not in (None, profile_name):
        raise UsageError(
            f"The archive has the state of the profile {header.profile}.",
            Message(
                t"Import it with"
                t" {Reference(f'--profile {header.profile}', 'that profile selected')}."
            ),
        )
    if header.source_name != _get_source_name(rule):
        raise UsageError(
            f"The archive is for the source {header.source_name or 'files'},"
            f" not {_get_source_name(rule) or 'files'}.",
            Message(
                t"Restore that source in the rule, or run it with {name_option('--full-load')}"
                t" instead."
            ),
        )
    if header.feed_settings != _describe_feed_settings(rule):
        output_format, *key_names = header.feed_settings
        raise UsageError(
            f"The archive is for {output_format} output with the key {', '.join(key_names)}.",
            Message(
                t"Restore those settings in the rule, or run it with"
                t" {name_option('--full-load')} instead."
            ),
        )


def _require_no_other_runs(archive: StateArchive, rule: Rule) -> None:
    archived_times = {record.time for record, _ in archive.runs}
    for identity in (rule.identity, archive.header.rule_identity):
        for record in runs.list_runs(identity):
            if record.status in SUCCESS_STATUSES and record.time not in archived_times:
                raise NewerStateError(
                    f"This host has the run {record.run_id}, which the archive lacks.",
                    Message(
                        t"Export again, or discard this host's state of the rule"
                        t" {Reference('with --replace', 'by importing with Replace')}."
                    ),
                )


def _relocate_record(record: RunRecord, rule: Rule, options: RunOptions | None) -> RunRecord:
    """Point `record` to `rule`'s file and, unless `options` is None, to its present output."""
    record = msgspec.structs.replace(record, rule_file=str(rule.file), resumable=False)
    if options is None:
        return record
    old_directory = record.directory
    directory = resolve_output_directory(rule, options)

    def relocate_path(location: str) -> str:
        if location.startswith(old_directory):
            return directory + location.removeprefix(old_directory)
        return location

    return msgspec.structs.replace(
        record,
        directory=directory,
        destination=resolve_destination(rule, options),
        outputs=[
            msgspec.structs.replace(output, location=relocate_path(output.location))
            for output in record.outputs
        ],
        schema=record.schema and relocate_path(record.schema),
        rejects=record.rejects and relocate_path(record.rejects),
        manifest=record.manifest and relocate_path(record.manifest),
    )


def _pin_identity(rule_text: str, record: RunRecord) -> str:
    """A rule without `id` is known in manifests and targets by the path that it had in that run."""
    if "id" in parse_toml(rule_text):
        return rule_text
    return f"id = {format_toml_value(str(Path(record.rule_file).resolve()))}\n{rule_text}"

"""The options of one run, declared once for `bix run` and the Run dialog."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from bix_studio.messages import Message, Reference, name_option, name_setting

MAX_WORKERS = 61
MIN_MEMORY_LIMIT_MIB = 250

ValueKind = Literal["flag", "date", "key", "text", "directory", "number", "address"]


class OptionSpec(NamedTuple):
    """How one option appears on the command line and in the Run dialog."""

    names: tuple[str, ...]
    label: str
    value_kind: ValueKind
    help: str

    @property
    def is_flag(self) -> bool:
        """Whether the option is a boolean that takes no value."""
        return self.value_kind == "flag"


def _define_option(name: str, label: str, value_kind: ValueKind, help_text: str) -> Any:
    spec = OptionSpec((name,), label, value_kind, help_text)
    return field(default=False if spec.is_flag else None, metadata={"spec": spec})


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of one run. Single-letter names are BIX's; other options have long names only.

    The state database stores these fields by name, so renaming one requires a migration.
    """

    created_from: str | None = _define_option(
        "-d", "Created from", "date", "Extract cases created at or after this time."
    )
    created_to: str | None = _define_option(
        "-D", "Created to", "date", "Extract cases created at or before this time."
    )
    updated_from: str | None = _define_option(
        "-u", "Updated from", "date", "Extract cases updated at or after this time."
    )
    updated_to: str | None = _define_option(
        "-U", "Updated to", "date", "Extract cases updated at or before this time."
    )
    key_from: str | None = _define_option("-z", "First key", "key", "The lowest key to extract.")
    key_to: str | None = _define_option("-Z", "Last key", "key", "The highest key to extract.")
    limit: int | None = _define_option(
        "--limit", "Maximum cases", "number", "Stop after this many cases."
    )
    subclasses: bool = _define_option(
        "-c", "Include subclasses", "flag", "Also extract cases of child classes."
    )
    fail_fast: bool = _define_option(
        "-f", "Stop at the first reject", "flag", "Fail the run if any case is rejected."
    )
    reconcile: bool = _define_option(
        "--reconcile",
        "Reconcile",
        "flag",
        "Compare every case with the output of earlier delta runs, and list the deleted cases.",
    )
    allow_removals: bool = _define_option(
        "--allow-removals",
        "Allow mass removals",
        "flag",
        "Let a delta remove over a quarter of its cases, and cases of archived source files.",
    )
    full_load: bool = _define_option(
        "--full-load",
        "Full load",
        "flag",
        "Extract every case of a delta rule, for example after losing its state or target.",
    )
    accept_schema_changes: bool = _define_option(
        "--accept-schema-changes",
        "Accept schema changes",
        "flag",
        Message(
            t"Run although properties are new or missing and the rule sets"
            t" {name_setting('definition.fail_on_schema_change')}."
        ),
    )
    skip_existing: bool = _define_option(
        "--skip-existing",
        "Skip if delivered",
        "flag",
        Message(
            t"If the run that {name_option('-k')} names was delivered, report its result and do"
            t" not run again."
        ),
    )
    take_over: bool = _define_option(
        "--take-over",
        "Take over",
        "flag",
        "Continue the deltas or tables of the rule file or source address that this one replaces.",
    )
    run_id: str | None = _define_option(
        "-k", "Run identifier", "text", "Default: the rule name and sequence number."
    )
    directory: str | None = _define_option(
        "-P", "Output directory", "directory", "Write all files to this directory."
    )
    batch_size: int | None = _define_option(
        "-b", "Chunk size", "number", "The maximum number of cases per chunk."
    )
    workers: int | None = _define_option(
        "--workers", "Workers", "number", "Default: based on the CPU count and the memory limit."
    )
    memory_limit: int | None = _define_option(
        "--memory-limit",
        "Memory limit (MiB)",
        "number",
        Message(
            t"The total for all processes of the run, in MiB. Default: as in"
            t" {Reference('bix settings', 'Resource Limits')}."
        ),
    )
    throttle: int | None = _define_option(
        "--throttle",
        "Maximum cases per second",
        "number",
        "Read at most this many cases per second, to limit the load on the source.",
    )
    cluster: str | None = _define_option(
        "--cluster", "Dask cluster", "address", "Process chunks on this Dask scheduler's workers."
    )
    # A record of the profile that the caller applied to the rule. It has no `OptionSpec`.
    profile: str | None = None
    schedule: str | None = None  # Likewise, the name of the schedule that started the run.

    @property
    def is_partial(self) -> bool:
        """Whether the run reads only a subset of the cases, and so must not move a watermark."""
        restrictions = (
            self.created_from,
            self.created_to,
            self.updated_from,
            self.updated_to,
            self.key_from,
            self.key_to,
            self.limit,
        )
        return any(restriction is not None for restriction in restrictions)

    def to_arguments(self) -> Iterator[str]:
        """Yield the equivalent command-line arguments of `bix run`."""
        if self.profile is not None:
            yield from ("--profile", self.profile)
        for name, spec in OPTION_SPECS.items():
            value = getattr(self, name)
            if value is True:
                yield spec.names[0]
            elif value is not None and value is not False:
                yield spec.names[0]
                yield str(value)


OPTION_SPECS: dict[str, OptionSpec] = {
    option.name: option.metadata["spec"] for option in fields(RunOptions) if option.metadata
}

"""The state transitions of a run, and its cancellation."""

import threading

import pytest

from bix_studio.engine.run.context import RunCancellation
from bix_studio.engine.run.lifecycle import PublishedOutputs, RunCounters, RunLifecycle
from bix_studio.errors import CancelledError
from bix_studio.rules.run_options import RunOptions
from bix_studio.state import runs
from bix_studio.state.runs import RunKind, RunSpec

SPEC = RunSpec(
    rule_name="R",
    rule_identity="identity",
    rule_file="R.bix.toml",
    kind=RunKind.RETRY,
    options=RunOptions(workers=2),
    state_key="state",
    retried_state_key="earlier state",
    output_directory="out",
    staging_id="staging",
)


@pytest.fixture
def lifecycle():
    return RunLifecycle(runs.insert_run(SPEC, (1, 0.0), "rule text"))


def test_stored_record_has_original_spec(lifecycle):
    assert runs.get_run(lifecycle.record.number).spec == SPEC


def test_transition_does_not_change_earlier_snapshot(lifecycle):
    snapshot = lifecycle.record

    lifecycle.add_notice("A notice.")

    assert snapshot.notices == []
    assert lifecycle.record.notices == ["A notice."]


@pytest.mark.parametrize(
    ("rejected_count", "expected_status"), [(0, "succeeded"), (1, "succeeded with rejects")]
)
def test_mark_succeeded_saves_status(lifecycle, rejected_count, expected_status):
    lifecycle.set_counters(RunCounters(written=2, rejected=rejected_count))

    lifecycle.mark_succeeded(lambda connection: None)

    assert runs.get_run(lifecycle.record.number).status == expected_status


def test_failed_state_update_keeps_journal(lifecycle):
    def fail_update(connection):
        raise OSError(28, "No space left on device")

    lifecycle.mark_publishing(PublishedOutputs(), {"step": 1})
    with pytest.raises(OSError, match="No space"):
        lifecycle.mark_succeeded(fail_update)

    assert lifecycle.record.publishing == {"step": 1}
    assert runs.get_run(lifecycle.record.number) == lifecycle.record


def test_cancellation_is_ignored_once_disabled():
    event = threading.Event()
    cancellation = RunCancellation(event)

    cancellation.disable()
    event.set()

    assert not cancellation.is_cancelled()


def test_disable_raises_if_already_cancelled():
    event = threading.Event()
    event.set()

    with pytest.raises(CancelledError):
        RunCancellation(event).disable()

from bix_studio.state.database import open_transaction
from bix_studio.state.delta import CaseStatus, DeltaState, DeltaStore, KeyVersion


def test_revert_run_orders_timestamps_of_different_precision():
    earlier = "2025-01-01T00:00:00.000Z"
    later = "2025-01-01T00:00:00.0001Z"  # As plain text, this sorts first.
    versions = [
        KeyVersion("A", b"a", earlier, CaseStatus.WRITTEN),
        KeyVersion("B", b"b", later, CaseStatus.WRITTEN),
    ]
    state = DeltaState(watermark=later)
    store = DeltaStore.get_or_create("state")

    with open_transaction(write=True) as connection:
        store.insert_pending_versions(connection, 1, versions)
        store.commit_run(connection, 1, state)
        store.revert_run(connection, state, 1)

    assert DeltaStore.load_state("state").watermark == earlier

"""Moves a rule's history and delta state to another rule identity or state key."""

from bix_studio.state.database import open_transaction


def carry_over_state(
    *,
    old_identity: str,
    new_identity: str,
    old_state_key: str,
    new_state_key: str,
    keeps_watermark: bool = True,
) -> None:
    """Make the runs, rejects and delta state of the old keys those of the new keys, atomically.

    Any delta state under `new_state_key` is replaced. Each run keeps its rule file and rule text,
    which identify it in its manifest and target. Without `keeps_watermark`, the next run compares
    every case. The caller holds the rule's lock.
    """
    parameters = {
        "old_identity": old_identity,
        "new_identity": new_identity,
        "old_key": old_state_key,
        "new_key": new_state_key,
    }
    statements = [
        """UPDATE pr_extract_time
           SET rule = :new_identity, record = json_set(record, '$.identity', :new_identity)
           WHERE rule = :old_identity"""
    ]
    if old_state_key != new_state_key:
        replaced_delta = "(SELECT delta FROM deltas WHERE scope = :new_key)"
        statements += [
            f"DELETE FROM ledger WHERE delta = {replaced_delta}",
            f"DELETE FROM places WHERE delta = {replaced_delta}",
            "DELETE FROM deltas WHERE scope = :new_key",
            # A file of the same name at the new source may be another file, so each is read again.
            """UPDATE deltas SET scope = :new_key, state = json_set(state, '$.files', json('{}'))
               WHERE scope = :old_key""",
            """UPDATE pr_extract_time
               SET scope = :new_key, record = json_set(record, '$.scope', :new_key)
               WHERE scope = :old_key""",
            """UPDATE pr_extract_time SET record = json_set(record, '$.retried_scope', :new_key)
               WHERE rule = :new_identity AND record ->> 'retried_scope' = :old_key""",
        ]
    if not keeps_watermark:
        statements.append(
            "UPDATE deltas SET state = json_remove(state, '$.watermark') WHERE scope = :new_key"
        )
    with open_transaction(write=True) as connection:
        for statement in statements:
            connection.execute(statement, parameters)

"""Keeps a delta consistent when its key is masked: the state stores only the masked keys."""

import hmac

from bix_studio.engine.shaping import resolve_mask_key
from bix_studio.errors import UsageError
from bix_studio.messages import Message, name_option
from bix_studio.plan.tables import build_plan
from bix_studio.rules.model import Definition, Property, Rule
from bix_studio.rules.property_path import format_path
from bix_studio.state.delta import DeltaState


def build_key_definition(rule: Rule) -> Definition:
    """Return a definition that reads nothing but the rule's key, with its mask."""
    properties = tuple(
        Property(path=format_path(column.path), mask=column.mask)
        for column in build_plan(rule).main_table.get_columns_by_role("key")
        if column.mask
    )
    return Definition(mask_key_env=rule.definition.mask_key_env, properties=properties)


def compute_key_fingerprint(rule: Rule) -> str:
    """Return text that changes with the way the key is masked; "" for a key without a mask."""
    plan = build_plan(rule)
    if not plan.has_masked_key:
        return ""
    masks = [column.mask for column in plan.main_table.get_columns_by_role("key")]
    secret = resolve_mask_key(rule, plan).read_secret()
    return hmac.digest(secret, ascii(masks).encode(), "sha256")[:8].hex()


def compute_secret_fingerprint(rule: Rule) -> str:
    """Return text that changes with the secret of the rule's keyed hashes; "" if it has none."""
    plan = build_plan(rule)
    if not plan.uses_keyed_hash:
        return ""
    return hmac.digest(resolve_mask_key(rule, plan).read_secret(), b"", "sha256")[:8].hex()


def require_same_key_mask(rule: Rule, state: DeltaState | None) -> None:
    """Raise UsageError if the delivered cases have other keys than this run would write."""
    if state and state.key_fingerprint != compute_key_fingerprint(rule):
        raise UsageError(
            "The key's mask or its secret has changed since the last delta,"
            " so the delivered cases would be repeated under new keys.",
            Message(
                t"Restore it, or replace them by running with {name_option('--reconcile')}"
                t" {name_option('--allow-removals')}."
            ),
        )

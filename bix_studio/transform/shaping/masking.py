"""Masks values with a keyed hash, with constant text, or down to their last four characters."""

import hmac
import os
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from bix_studio.errors import UsageError
from bix_studio.messages import Message, name_setting
from bix_studio.plan.selections import MASK_TEXT
from bix_studio.rules.model import MaskMethod
from bix_studio.rules.secret_variables import format_variable
from bix_studio.transform.arrow_strings import concat_columns, to_string_array, to_string_scalar
from bix_studio.transform.batch import StringArray

_VISIBLE_LENGTH = 4


@dataclass(frozen=True)
class MaskKey:
    """The secret of the keyed hash. A variable is read on use, so no task contains its value."""

    variable: str | None = None
    secret: str = field(default="", repr=False)  # From the keyring.

    def read_secret(self) -> bytes:
        """Return the secret. Raises UsageError if there is none."""
        secret = os.environ.get(self.variable, "") if self.variable else self.secret
        if secret:
            return os.fsencode(secret)
        if not self.variable:
            raise UsageError(
                Message(
                    t'{name_setting("mask")} = "hash" requires a secret key, and the keyring'
                    t" has none."
                ),
                Message(
                    t"Put one in an environment variable, and set"
                    t" {name_setting('definition.mask_key_env')} to its name."
                ),
            )
        raise UsageError(
            f"The {format_variable(self.variable, 'mask_key_env')} is not set, or is empty.",
            Message(t'Set it to the secret key of {name_setting("mask")} = "hash".'),
        )


def mask_values(values: StringArray, method: MaskMethod, key: MaskKey) -> StringArray:
    """Return `values` masked with `method`. Null stays null."""
    if method == "hash":
        return _hash_values(values, key.read_secret())
    visible = pc.utf8_slice_codeunits(values, 0, 0)
    if method == "last4":  # The last four characters of a shorter value are the value itself.
        is_long = pc.greater(pc.utf8_length(values), _VISIBLE_LENGTH)
        suffixes = pc.utf8_slice_codeunits(values, -_VISIBLE_LENGTH)
        visible = pc.if_else(is_long, suffixes, to_string_scalar(""))
    return concat_columns(MASK_TEXT, visible)


def _hash_values(values: StringArray, secret: bytes) -> StringArray:
    """Return the HMAC-SHA256 of each value in hexadecimal, computed once per distinct value."""
    encoded = values.dictionary_encode()
    keyed_state = hmac.new(secret, digestmod="sha256")
    digests = []
    for value in encoded.dictionary.cast(pa.binary()).to_pylist():
        state = keyed_state.copy()
        state.update(value)
        digests.append(state.hexdigest())
    return to_string_array(digests).take(encoded.indices)

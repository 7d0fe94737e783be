"""Verifies the host key of an SFTP server."""

from contextlib import suppress
from pathlib import Path

import paramiko

from bix_studio.errors import BixError
from bix_studio.messages import Message, name_setting


class HostKeyPolicy(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]  # paramiko is untyped.
    """Accepts only the pinned fingerprint or, without one, a known host."""

    def __init__(self, pinned_fingerprint: str | None) -> None:
        self._pinned_fingerprint = pinned_fingerprint

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        """Close the connection and raise `BixError` unless `key` is trusted."""
        if self._pinned_fingerprint:
            is_trusted = key.fingerprint == self._pinned_fingerprint
            problem = "not the one in the rule"
        else:
            known_hosts = paramiko.HostKeys()
            with suppress(OSError):
                known_hosts.load(str(Path.home() / ".ssh" / "known_hosts"))
            is_trusted = known_hosts.check(hostname, key)
            problem = "unknown"
        if not is_trusted:
            client.close()
            raise BixError(
                f"The host key of {hostname} is {problem}: {key.fingerprint}",
                Message(
                    t"If the server's administrator confirms this fingerprint, set"
                    t" {name_setting('file_specification.host_key')} to it."
                ),
            )

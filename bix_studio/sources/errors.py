"""Errors of a source that callers handle by type."""

from bix_studio.errors import BixError


class SourceEncodingError(BixError):
    """The source's bytes are not valid in the configured or detected character encoding."""


class FileLayoutError(BixError):
    """A file is malformed, or does not have the layout that the source's settings describe."""

"""The DDL dialects of all registered backends."""

from bix_studio.databases.backends.registry import (
    BACKENDS,
    DEFAULT_BACKEND,
    get_backend,
    get_scheme,
)
from bix_studio.errors import UsageError
from bix_studio.formatting import suggest_names
from bix_studio.plan.sql.dialects import Dialect

DIALECTS = {
    dialect.name: dialect for backend in BACKENDS.values() for dialect in backend.create_dialects()
}
DEFAULT_DIALECT = DIALECTS[DEFAULT_BACKEND.name]


def get_dialect(name: str) -> Dialect:
    """Return the dialect for a dialect name, a product alias or a URL, in any letter case."""
    scheme = get_scheme(name.lower())
    dialect = DIALECTS.get(scheme) or DIALECTS.get(get_backend(scheme).name)
    if dialect is None:
        hint = suggest_names(scheme, DIALECTS) or f"Use one of {', '.join(DIALECTS)}."
        raise UsageError(f"There is no dialect {scheme}.", hint)
    return dialect

"""BIX Studio: an editor and runner for extract rules. These names are its Python API."""

lazy from bix_studio.api import RunFailedError, generate_ddl, load_rule, preview_rule, run_rule
lazy from bix_studio.errors import BixError

__all__ = ["BixError", "RunFailedError", "generate_ddl", "load_rule", "preview_rule", "run_rule"]
__version__ = "0.2.0"

"""Semantic validation of a structurally valid rule, without access to its source."""

from bix_studio.errors import ValidationIssue
from bix_studio.plan.validation.definition import validate_names, validate_properties
from bix_studio.plan.validation.file_specification import validate_file_specification
from bix_studio.plan.validation.filter_criteria import validate_filter_criteria
from bix_studio.plan.validation.operations import validate_notifications, validate_profiles
from bix_studio.plan.validation.paths import validate_paths
from bix_studio.plan.validation.source import validate_source
from bix_studio.rules.model import Rule

__all__ = ["validate_rule", "validate_source"]


def validate_rule(rule: Rule) -> list[ValidationIssue]:
    """Return every issue of `rule`; the list is empty if it is valid."""
    issues = [*validate_source(rule.source), *validate_file_specification(rule)]
    if not rule.name.strip():
        issues.append(ValidationIssue("name", "The rule has no name.", "Enter a name."))
    issues += validate_properties(rule.definition)
    # Names are validated against the plan, which can only be built from valid paths.
    issues += list(validate_paths(rule)) or validate_names(rule)
    issues += validate_filter_criteria(rule)
    issues += validate_notifications(rule.notifications)
    return [*issues, *validate_profiles(rule, issues, validate_rule)]

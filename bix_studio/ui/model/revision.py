"""One state of an open rule."""

from functools import cached_property

from bix_studio.errors import RuleError, ValidationIssue
from bix_studio.plan.tables import Plan, build_plan
from bix_studio.plan.validation import validate_rule
from bix_studio.rules.edits import get_mode_overrides
from bix_studio.rules.model import Rule
from bix_studio.rules.profiles import apply_profile


class RuleRevision:
    """An immutable rule, with the values derived from it on first use."""

    def __init__(self, rule: Rule, profile_name: str | None = None) -> None:
        self.rule = rule
        self.profile_name = profile_name if profile_name in rule.profiles else None
        self.is_validated = False

    @cached_property
    def effective_rule(self) -> Rule:
        """The rule under the selected profile."""
        try:
            return apply_profile(self.rule, self.profile_name)
        except RuleError:  # `issues` has the error, and so no run can start.
            return self.rule

    def validate(self) -> None:
        """Compute the derived values now, so that the GUI thread does not have to."""
        _ = self.issues, self.plan, self.mode_overrides

    @cached_property
    def mode_overrides(self) -> dict[tuple[str, ...], bool]:
        """Whether each page in a selected path is a group, by its segment names."""
        return get_mode_overrides(self.rule)

    @cached_property
    def issues(self) -> list[ValidationIssue]:
        """The rule's validation issues."""
        return validate_rule(self.rule)

    @cached_property
    def plan(self) -> Plan | None:
        """The rule's output tables, or None if a property path is invalid."""
        try:
            return build_plan(self.rule)
        except ValueError:
            return None

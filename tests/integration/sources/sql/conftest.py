import pytest

from tests.support import servers


@pytest.fixture
def generate_rule(run_cli, tmp_path):
    """Run `bix new` on a database and return the rule file."""

    def generate(db, *options):
        rule_file = tmp_path / "generated.bix.toml"
        result = run_cli("new", db.url, rule_file, "--password-env", servers.PASSWORD_ENV, *options)
        assert result.exit_code == 0, result.stderr
        return rule_file

    return generate

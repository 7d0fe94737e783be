"""The `foreign_keys` setting."""

import pytest
import sqlalchemy as sa

from tests.support import servers
from tests.support.helpers import add_keys, run_extract, write_json_lines, write_rule


@pytest.fixture
def source_file(tmp_path):
    return write_json_lines(tmp_path / "c.jsonl", add_keys([{"l": [1, 2]}]))


@pytest.mark.parametrize(("foreign_keys", "expected_count"), [(True, 1), (False, 0)])
@pytest.mark.parametrize("product", servers.DATABASE_PRODUCTS)
def test_created_tables_follow_foreign_keys_setting(
    create_database, tmp_path, source_file, product, foreign_keys, expected_count
):
    db = create_database(product)
    files = {**db.settings, "create_tables": True, "foreign_keys": foreign_keys}

    run_extract(
        write_rule(tmp_path, source_file, [".l()"], name="r", output_format="database", files=files)
    )

    assert len(sa.inspect(db.engine).get_foreign_keys("r_l")) == expected_count
    assert db.count_rows("r_l") == 2


def test_ddl_omits_foreign_keys(tmp_path, source_file, run_cli):
    rule_file = write_rule(tmp_path, source_file, [".l()"], files={"foreign_keys": False})

    script = run_cli("ddl", rule_file).stdout

    assert "PRIMARY KEY" in script
    assert "FOREIGN KEY" not in script

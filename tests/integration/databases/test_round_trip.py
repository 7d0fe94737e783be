"""`bix connection test --round-trip`."""

import sqlalchemy as sa

from bix_studio.databases.connections import Endpoint
from bix_studio.engine.design.round_trip import run_round_trip
from tests.support import servers


def test_every_value_survives_round_trip(db):
    result = run_round_trip(Endpoint(db.url, password_env=servers.PASSWORD_ENV))

    assert result.differences == []


def test_round_trip_drops_its_tables(db):
    run_round_trip(Endpoint(db.url, password_env=servers.PASSWORD_ENV))

    assert sa.inspect(db.engine).get_table_names() == []


def test_round_trip_reports_value_that_server_changes(create_database):
    db = create_database("postgresql")
    db.execute(
        """CREATE FUNCTION trim_value() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN NEW.test_value = trim(NEW.test_value); RETURN NEW; END $$""",
        """CREATE FUNCTION add_trigger() RETURNS event_trigger LANGUAGE plpgsql AS $$
        DECLARE name text = (SELECT min(table_name) FROM information_schema.columns
            WHERE column_name = 'test_value' AND data_type = 'character varying');
        BEGIN IF name IS NOT NULL THEN EXECUTE format(
            'CREATE TRIGGER t BEFORE INSERT ON %I FOR EACH ROW EXECUTE FUNCTION trim_value()', name);
        END IF; END $$""",
        "CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION add_trigger()",
    )

    result = run_round_trip(Endpoint(db.url, password_env=servers.PASSWORD_ENV))

    assert list(map(str, result.differences)) == ["text as VARCHAR(20): ' a ' was read back as 'a'"]


def test_command_prints_result(run_cli, tmp_path):
    (tmp_path / "a.db").touch()
    run_cli("connection", "add", "local", "--product", "sqlite", "--database", tmp_path / "a.db")

    result = run_cli("connection", "test", "local", "--round-trip")

    assert result.exit_code == 0
    assert "values were read back unchanged" in result.stdout

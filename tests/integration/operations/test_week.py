"""One feed through a week on PostgreSQL: promotion, drift, a failed night and a move."""

import json
import shutil

from bix_studio.state.schedules import get_schedule_record
from tests.support.alert_listener import NOTIFICATIONS, URL_SECRET
from tests.support.helpers import DELTA_FILTER, write_rule
from tests.support.scheduling import make_due

PRODUCTION = ("--profile", "production")
NIGHTLY_CASE_COUNT = 10


def test_feed_survives_week(tmp_path, create_database, run_cli, listener, monkeypatch):
    test_source, test_target, source, target = (create_database("postgresql") for _ in range(4))
    source.create_work_table()
    rule_directory = tmp_path / "old"
    rule_directory.mkdir()
    rule_file = write_rule(
        rule_directory,
        test_source.create_work_table(),
        [{"path": ".Amount", "type": "integer", "column": "amount"}, ".Lines().SKU"],
        name="claims",
        filter=DELTA_FILTER,
        output_format="database",
        files=test_target.settings,
    )
    rule_file.write_text(
        rule_file.read_text()
        + NOTIFICATIONS
        + f'[profiles.production.source]\nurl = "{source.url}"\n'
        + f'[profiles.production.file_specification]\nurl = "{target.url}"\ndirectory = "live"\n'
    )
    expected_amounts = {}

    def add_cases(db, day, amount_name="Amount", **members):
        rows = []
        for amount in range(NIGHTLY_CASE_COUNT):
            key = f"PRIVATE-{day}-{amount}"
            document = json.dumps({amount_name: amount, "Lines": [{"SKU": "a"}], **members})
            rows.append(
                {
                    "pzInsKey": key,
                    "pxCommitDateTime": f"2025-03-{day:02} 12:00",
                    "pzPVStream": document,
                }
            )
            if db is source:
                expected_amounts[key] = amount
        db.insert_rows("pc_work", rows)

    def run_command(*arguments):
        result = run_cli(*arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def schedule_rule():
        run_command("schedule", "add", "nightly", rule_file, "--cron", "0 2 29 2 *", *PRODUCTION)

    def run_night():
        make_due("nightly")
        run_cli("schedule", "serve", "--once")
        return run_cli("history", rule_file, *PRODUCTION, "--json").json_lines[-1]

    # Monday: the rule runs on test, and is promoted. Production starts with its own full load.
    add_cases(test_source, 3)
    add_cases(source, 3)
    test_target.execute_script(run_command("ddl", rule_file))
    run_command("run", rule_file)
    target.execute_script(run_command("ddl", rule_file, *PRODUCTION))
    schedule_rule()
    monday = run_night()
    assert (monday["run_id"], monday["written"], listener.alerts) == ("claims-1", 10, [])

    # Tuesday: a field is added.
    add_cases(source, 4, Channel="web")
    assert run_night()["schema_changes"] == {"added": [".Channel"], "missing": []}

    # Wednesday: a field is renamed in every case. The rule is then mapped to the new name.
    source.execute("""UPDATE pc_work SET pzPVStream = replace(pzPVStream, '"Amount"', '"Total"')""")
    add_cases(source, 5, "Total")
    assert run_night()["schema_changes"] == {"added": [".Total"], "missing": [".Amount"]}
    rule_file.write_text(rule_file.read_text().replace(".Amount", ".Total"))
    run_command("run", rule_file, "--reconcile", *PRODUCTION)

    # Thursday: the run and its first retry fail, and the second retry succeeds.
    add_cases(source, 6, "Total")
    target.execute("ALTER TABLE claims RENAME amount TO locked")
    statuses = [run_night()["status"], run_night()["status"]]
    assert get_schedule_record("nightly").retry_number == 2
    target.execute("ALTER TABLE claims RENAME locked TO amount")
    statuses.append(run_night()["status"])
    assert statuses == ["failed", "failed", "succeeded"]

    # Friday: the feed moves to another directory and state directory.
    run_command("state", "export", rule_file, tmp_path / "claims.bixstate", *PRODUCTION)
    row_count = target.count_rows("claims")
    add_cases(source, 7, "Total")
    rule_file = shutil.copytree(rule_directory, tmp_path / "new") / rule_file.name
    monkeypatch.setenv("BIX_STUDIO_HOME", str(tmp_path / "new_state"))
    run_command("state", "import", rule_file, tmp_path / "claims.bixstate", *PRODUCTION)
    schedule_rule()
    friday = run_night()
    assert (friday["run_id"], friday["written"], friday["error"]) == ("claims-8", 10, None)

    # The weekend: nothing changes.
    assert [run_night()["written"], run_night()["written"]] == [0, 0]
    assert target.count_rows("claims") == row_count + NIGHTLY_CASE_COUNT
    assert sorted(target.execute("SELECT pzInsKey, amount FROM claims_latest")) == sorted(
        expected_amounts.items()
    )
    assert target.count_rows("claims_lines_latest") == len(expected_amounts)
    assert test_target.count_rows("claims") == NIGHTLY_CASE_COUNT
    assert [alert["title"] for alert in listener.alerts] == [
        "claims (production): the source's schema changed",
        "claims (production): the source's schema changed",
        "claims (production) failed",
    ]
    assert [text for text in ("PRIVATE", URL_SECRET) if text in json.dumps(listener.alerts)] == []

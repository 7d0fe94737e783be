"""Schema drift and unusual volume."""

import pytest

from tests.support.helpers import DELTA_FILTER, add_keys, read_csv, write_json_lines, write_rule

NO_CHANGES = {"added": [], "missing": []}
CASE = {"Amount": "1", "Unselected": "x", "P": {"a": "1"}, "L": [{"b": "1"}]}
PROPERTIES = [".Amount", ".Note", ".P.a", ".L().b"]


def rename_member(case, old_name, new_name):
    return {new_name if name == old_name else name: value for name, value in case.items()}


@pytest.fixture
def run_on(tmp_path, run_cli):
    """A function that replaces the source's cases, runs the rule, and returns the JSON line."""

    def run(cases, *flags, properties=PROPERTIES, **settings):
        source = write_json_lines(tmp_path / "in.jsonl", add_keys(cases))
        return run_cli(
            "run", write_rule(tmp_path, source, properties, **settings), "--json", *flags
        ).json

    return run


@pytest.mark.parametrize(
    ("cases", "added", "missing"),
    [
        ([CASE] * 40, [], []),
        (
            [CASE] * 39 + [CASE | {"New": 1, "L": [{"b": "1", "c": {"d": 1}}]}],
            [".L().c", ".New"],
            [],
        ),
        ([CASE | {"Amount": None}] * 40, [], [".Amount"]),
        ([CASE] * 39 + [CASE | {"Amount": None}], [], []),
        ([rename_member(CASE, "Amount", "Total")] * 40, [".Total"], [".Amount"]),
        ([CASE, rename_member(CASE, "Amount", "Total")] * 20, [".Total"], [".Amount"]),
        ([rename_member(CASE, "P", "Q")] * 40, [".Q"], [".P.a"]),
        ([rename_member(CASE, "L", "M")] * 40, [".M"], [".L().b"]),
        ([], [], []),
    ],
)
def test_change_is_reported_once(run_on, cases, added, missing):
    changes = [run_on(run_cases)["schema_changes"] for run_cases in ([CASE] * 40, cases, cases)]

    assert changes == [NO_CHANGES, {"added": added, "missing": missing}, NO_CHANGES]


def test_small_delta_raises_no_alarm(run_on):
    cases = [CASE | {"Note": "n"}] * 90 + [CASE] * 10
    run_on(cases, filter=DELTA_FILTER)

    line = run_on([*cases, {}, {}], filter=DELTA_FILTER)

    assert (line["written"], line["schema_changes"]) == (2, NO_CHANGES)


def test_absence_accumulates_over_small_deltas(run_on):
    cases = [CASE] * 40
    run_on(cases, filter=DELTA_FILTER)
    missing = []
    for _ in range(3):
        cases += [CASE | {"Amount": None}] * 2
        missing.append(run_on(cases, filter=DELTA_FILTER)["schema_changes"]["missing"])

    assert missing == [[], [], [".Amount"]]


def test_selecting_another_page_is_no_drift(run_on):
    cases = [CASE | {"Q": {"x": 1, "y": 2}}]
    run_on(cases)

    assert run_on(cases, properties=[".Q.x", ".Unselected"])["schema_changes"] == NO_CHANGES


def test_rule_fails_on_drift_until_accepted(run_on):
    changed = [CASE | {"New": 1}]
    runs = [([CASE],), (changed,), (changed,), (changed, "--accept-schema-changes"), (changed,)]

    lines = [run_on(*arguments, fail_on_schema_change=True) for arguments in runs]

    assert [line["status"] for line in lines] == [
        "succeeded",
        "failed",
        "failed",
        "succeeded",
        "succeeded",
    ]
    assert (lines[1]["outputs"], lines[1]["schema_changes"]["added"]) == ([], [".New"])


@pytest.mark.parametrize(("case_count", "expected"), [(0, True), (20, False), (150, True)])
def test_unusual_volume_is_noticed(run_on, case_count, expected):
    for _ in range(6):
        run_on([CASE] * 40)

    assert ("Unusual volume" in str(run_on([CASE] * case_count)["notices"])) is expected


def test_new_sql_column_is_reported(tmp_path, create_database, run_cli):
    db = create_database("sqlite")
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, a TEXT)", "INSERT INTO t VALUES ('1', 'x')")
    file = write_rule(tmp_path, {"url": db.url, "table": "t", "key": "id"}, [".a"])
    run_cli("run", file)
    db.execute("ALTER TABLE t ADD b TEXT")

    assert run_cli("run", file, "--json").json["schema_changes"] == {"added": [".b"], "missing": []}


def test_all_properties_keeps_vanished_column(run_on):
    run_on([{"a": "1", "b": "2"}], properties=[], all_properties=True)

    line = run_on([{"b": "2", "c": "3"}], properties=[], all_properties=True)

    (row,) = read_csv(line["outputs"][0]["location"])
    assert list(row.items())[-3:] == [("a", None), ("b", "2"), ("c", "3")]
    assert line["schema_changes"] == {"added": [".c"], "missing": [".a"]}


def test_all_properties_extends_target(run_on, db):
    files = {**db.settings, "create_tables": True, "load": "replace"}
    settings = {
        "properties": [],
        "all_properties": True,
        "output_format": "database",
        "files": files,
        "name": "r",
    }
    run_on([{"a": "1"}], **settings)

    run_on([{"a": "1", "c": "3"}], **settings)

    assert db.execute("SELECT a, c FROM r") == [("1", "3")]


def test_check_accepts_target_that_run_would_extend(run_on, run_cli, create_database, tmp_path):
    files = {**create_database("sqlite").settings, "create_tables": True}
    run_on([{"a": "1"}], properties=[], all_properties=True, output_format="database", files=files)
    write_json_lines(tmp_path / "in.jsonl", add_keys([{"a": "1", "c": "3"}]))

    assert run_cli("check", tmp_path / "R.bix.toml").exit_code == 0

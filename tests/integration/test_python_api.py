"""The Python API, and --skip-existing."""

import signal
import subprocess
import sys
from decimal import Decimal

import pytest

import bix_studio
from bix_studio.sample.rules import write_sample
from bix_studio.state.runs import query_runs
from tests.support.helpers import PROJECT_ROOT, add_keys, wait_until, write_json_lines, write_rule


@pytest.fixture
def rule_file(tmp_path):
    cases = add_keys([{"n": "1.50", "L": [{"s": "a"}, {"s": "b"}]}] * 30)
    source = write_json_lines(tmp_path / "in.jsonl", cases)
    return write_rule(tmp_path, source, [{"path": ".n", "type": "decimal", "scale": 2}, ".L().s"])


def test_result_has_fields_of_json_line(rule_file, run_cli):
    result = bix_studio.run_rule(bix_studio.load_rule(str(rule_file)))

    assert vars(result) == run_cli("history", rule_file, "--json").json


def test_preview_returns_typed_arrow_tables(rule_file):
    tables = bix_studio.preview_rule(rule_file, limit=1)

    assert tables["R"]["n"].to_pylist() == [Decimal("1.50")]
    assert tables["R_L"].select(["L_id", "s"]).to_pydict() == {"L_id": [1, 2], "s": ["a", "b"]}


def test_generate_ddl_matches_command(rule_file, run_cli):
    expected = run_cli("ddl", rule_file, "--dialect", "mysql").stdout

    assert bix_studio.generate_ddl(rule_file, "mysql") == expected


def test_failed_run_raises_unless_check_is_false(rule_file, tmp_path):
    write_json_lines(tmp_path / "in.jsonl", add_keys([{"n": "x"}]))

    with pytest.raises(bix_studio.RunFailedError, match="first reject"):
        bix_studio.run_rule(rule_file, fail_fast=True)
    assert bix_studio.run_rule(rule_file, fail_fast=True, check=False).status == "failed"


def test_script_without_main_guard_runs_once_without_qt(rule_file, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\nfrom bix_studio import load_rule, run_rule\nprint('started', flush=True)\n"
        "result = run_rule(load_rule(sys.argv[1]), workers=2, batch_size=5)\n"
        "print(result.written, 'PySide6' in sys.modules)"
    )

    process = subprocess.run([sys.executable, script, rule_file], capture_output=True, text=True)

    assert (process.stdout, process.stderr) == ("started\n30 False\n", "")


def test_child_process_does_not_execute_script_again(tmp_path):
    # A small run can finish before its worker processes have started, so this waits for one.
    script = tmp_path / "script.py"
    script.write_text(
        "import operator\nfrom bix_studio.engine.execution.processes import ChildProcess\n"
        "print('started', flush=True)\nChildProcess(operator.is_).stop(60)"
    )

    process = subprocess.run([sys.executable, script], capture_output=True, text=True)

    assert (process.stdout, process.stderr) == ("started\n", "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_keyboard_interrupt_cancels_run(rule_file):
    code = (
        "import signal, sys, bix_studio\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "bix_studio.run_rule(sys.argv[1], throttle=1)"
    )
    process = subprocess.Popen([sys.executable, "-c", code, rule_file], stderr=subprocess.DEVNULL)
    wait_until(lambda: query_runs("record ->> 'resumable'", []))

    process.send_signal(signal.SIGINT)
    process.wait(60)

    assert [record.status for record in query_runs("true", [])] == ["cancelled"]


def test_skip_existing_reports_earlier_run(rule_file, run_cli):
    arguments = ("run", rule_file, "-k", "night-1", "--skip-existing", "--json")
    first = run_cli(*arguments)

    second = run_cli(*arguments)

    assert (second.exit_code, second.json) == (0, first.json)


def test_skip_existing_runs_again_after_purge(rule_file, run_cli):
    first = bix_studio.run_rule(rule_file, run_id="night-1")
    run_cli("purge", rule_file, "night-1", "--yes")

    assert bix_studio.run_rule(rule_file, run_id="night-1", skip_existing=True).time > first.time


def test_skip_existing_requires_run_identifier(rule_file, run_cli):
    assert run_cli("run", rule_file, "--skip-existing").exit_code == 2


def test_history_without_rule_lists_all_rules(rule_file, run_cli, tmp_path):
    other_file = write_rule(tmp_path, tmp_path / "in.jsonl", [".n"], name="Other")
    run_cli("run", rule_file, other_file)

    assert [line["rule"] for line in run_cli("history", "--json").json_lines] == ["R", "Other"]


def test_documented_task_can_be_retried(tmp_path, monkeypatch):
    page = (PROJECT_ROOT / "docs" / "python-api.md").read_text(encoding="utf-8")
    namespace = {}
    exec(page.split("```python\n")[1].split("```")[0], namespace)
    write_sample(tmp_path, 5)
    monkeypatch.chdir(tmp_path)
    locations = namespace["extract_claims"]("2025-03-05")

    assert namespace["extract_claims"]("2025-03-05") == locations != []

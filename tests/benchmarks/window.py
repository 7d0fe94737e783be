"""How long the GUI's actions take, and how long each blocks the event loop."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QApplication, QPushButton

from bix_studio.process_setup import prepare_process, tune_for_gui
from bix_studio.rules.model import SourceSettings
from bix_studio.ui.main_window.window import MainWindow
from tests.benchmarks.stalls import Measurement, measure_action
from tests.benchmarks.wide_rule_actions import measure_wide_rules

# On a busy host, the processor time shows how much of a stall is the GUI thread's own work.
COLUMNS = ("In the window", "Milliseconds", "Longest stall", "Its processor time")
# The real entry point, which exits once its window has been painted.
STARTUP_SCRIPT = """
import os, sys
from PySide6.QtWidgets import QApplication
from bix_studio.ui import main
QApplication.exec = lambda *_: (QApplication.processEvents(), os._exit(0))
main()
"""


def time_python(*arguments):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start_time


def measure_runs(window, rule_file, repeat_count):
    def remove_output():
        shutil.rmtree(rule_file.parent / "out", ignore_errors=True)
        os.sync()

    measure_action(window, lambda: window.open_rule(rule_file))
    editor = window.current_editor
    gui_runs = []
    cli_seconds = []
    for _ in range(repeat_count or 1):
        remove_output()
        gui_runs.append(measure_action(window, editor.start_run))
        assert editor.run_controller.last_record.status == "succeeded"
        remove_output()
        cli_seconds.append(time_python("-m", "bix_studio", "run", rule_file))
    seconds, stalls, cpu_stalls = zip(*gui_runs, strict=True)
    yield "Run", Measurement(statistics.median(seconds), max(stalls), max(cpu_stalls))
    yield "Run from the command line", Measurement(statistics.median(cli_seconds))
    measure_action(window, editor.start_run, max_seconds=1.5)
    yield "Cancel a run", measure_action(window, editor.run_controller.cancel)


def measure_large_table(window, rule_file):
    measure = partial(measure_action, window)
    yield "Open a rule on the large table", measure(lambda: window.open_rule(rule_file))
    editor = window.current_editor
    rows_view = editor.preview_panel.rows_view
    profile_pane = editor.preview_panel.detail_pane.profile_pane
    yield "Preview 1,000 cases", measure(editor.preview_panel.refresh)
    yield "Sort the preview", measure(lambda: rows_view.sort_rows(1, descending=True))
    yield "Profile a column", measure(lambda: rows_view.selectColumn(1))
    scan_button = profile_pane.findChild(QPushButton)
    yield "Profile it in the whole source, for 8 s", measure(scan_button.click, max_seconds=8)
    measure(rows_view.clearSelection)
    yield "Trial run", measure(editor.start_trial_run)
    QApplication.activeModalWidget().reject()
    yield "Run it", measure(editor.start_run)
    assert editor.run_controller.last_record.status == "succeeded"
    yield "Show its history", measure(lambda: editor.show_page(editor.history_tab))
    yield "Count its cases", measure(lambda: editor.show_page(editor.filter_tab))
    editor.show_page(editor.definition_tab)
    scan_all = partial(editor.document.start_discovery, full_scan=True)
    yield "Scan all properties, for 8 s", measure(scan_all, max_seconds=8)
    measure(editor.document.discovery_task.cancel)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        url = f"postgresql://127.0.0.1:{silent_server.getsockname()[1]}/cases"
        source = SourceSettings(url=url, table="pc_work")
        set_source = partial(editor.document.set_field, "source", source)
        yield "Wait for a silent server, for 3 s", measure(set_source, max_seconds=3)
    editor.stop_tasks()


def measure_window(workloads):
    """Run the measurements in a process of their own, which starts as the GUI's does."""
    large_rule_file = workloads.write_sqlite_rule(workloads.large_case_count)
    rule_file = workloads.write_sqlite_rule()
    state_directory = workloads.directory / "home"
    shutil.rmtree(state_directory, ignore_errors=True)
    os.sync()  # Otherwise the disk is still busy writing the inputs.
    process = subprocess.run(
        [sys.executable, "-m", __name__, large_rule_file, rule_file, str(workloads.repeat_count)],
        env={**os.environ, "BIX_STUDIO_HOME": str(state_directory)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return map(json.loads, process.stdout.splitlines())


QUICK_BENCHMARKS = {}
BENCHMARKS = {"window": measure_window}


def iter_measurements(large_rule_file, rule_file, repeat_count):
    app = QApplication([])  # First, because Xvfb restarts whenever its last client disconnects.
    startup_times = [time_python("-c", STARTUP_SCRIPT, rule_file) for _ in range(repeat_count or 1)]
    yield "Start, to the first paint", Measurement(statistics.median(startup_times))
    window = MainWindow()
    window.show()
    yield from measure_runs(window, rule_file, repeat_count)
    yield from measure_wide_rules(window, large_rule_file.parent)
    yield from measure_large_table(window, large_rule_file)
    for editor in window.editors:
        editor.document.undo_stack.setClean()
    window.close()
    app.quit()


def main():
    prepare_process()
    tune_for_gui()
    large_rule_file, rule_file, repeat_count = sys.argv[1:]
    for name, times in iter_measurements(Path(large_rule_file), Path(rule_file), int(repeat_count)):
        cells = ["" if seconds is None else round(seconds * 1000) for seconds in times]
        print(json.dumps([name, *cells]), flush=True)


if __name__ == "__main__":
    main()

"""A background task that is superseded or cancelled stops its query on the server."""

import pytest
from PySide6.QtCore import QObject

from bix_studio.engine.design.preview import preview_rule
from bix_studio.rules.model import Definition, Property, Rule, SourceSettings
from bix_studio.ui.tasks import BackgroundTask
from tests.support.slow_queries import slow_view

SLEEPING_QUERIES = {
    "postgresql": "SELECT count(*) FROM pg_stat_activity"
    " WHERE wait_event = 'PgSleep' AND datname = current_database()",
    "mariadb": "SELECT count(*) FROM information_schema.processlist"
    " WHERE state = 'User sleep' AND db = database()",
}


@pytest.mark.parametrize("product", ["postgresql", "mariadb"])
def test_superseded_preview_stops_its_query(qtbot, create_database, product, tmp_path):
    db = create_database(product)
    query = SLEEPING_QUERIES[product]
    rule = Rule(
        name="Slow",
        source=SourceSettings(**slow_view(db)),
        definition=Definition(properties=(Property(path=".v"),)),
        file=tmp_path / "slow.bix.toml",
    )
    owner = QObject()
    results = []
    task = BackgroundTask(owner, results.append, results.append)
    task.start(lambda handle: preview_rule(rule))
    qtbot.waitUntil(lambda: db.execute(query)[0][0] == 1, timeout=30_000)

    task.start(lambda handle: "newer")

    qtbot.waitUntil(lambda: db.execute(query)[0][0] == 0, timeout=30_000)
    qtbot.waitUntil(lambda: results == ["newer"])

import pytest

from tests.support.alert_listener import listen_for_alerts


@pytest.fixture
def listener(monkeypatch):
    with listen_for_alerts(monkeypatch) as server:
        yield server

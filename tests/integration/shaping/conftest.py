import pytest

from tests.support.shaping import MASK_KEY_ENV, MASK_SECRET


@pytest.fixture(autouse=True)
def mask_secret(monkeypatch):
    monkeypatch.setenv(MASK_KEY_ENV, MASK_SECRET)

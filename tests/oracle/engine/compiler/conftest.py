import pytest

from jiffy._engine.base.config import defer


@pytest.fixture(autouse=True)
def eager_mode_by_numpy():
    """It is what these tests hold compiled code to, and would itself compile for large arrays."""
    with defer(False):
        yield

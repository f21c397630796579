import pytest


@pytest.fixture
def controller(start_controller):
    return start_controller("--trainjob", "--blocked-after=2s")

import pytest

from tests.support.keeping import Echo, sdk
from tests.support.server import Server


@pytest.fixture(scope="session")
def running_echo():
    engine = Echo()
    yield engine
    engine.close()


@pytest.fixture
def echo(running_echo):
    running_echo.reset()
    return running_echo


@pytest.fixture(scope="session")
def keeper(running_echo):
    with Server(config=running_echo.config()) as running:
        yield running


@pytest.fixture
def client(keeper, echo):
    return sdk(keeper)

import pytest

from fleet.postgres import Fleet, Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def fleet(postgres):
    yield Fleet(postgres)
    if not postgres.process:
        postgres.start()

from api.conftest import aim  # noqa: F401
from fleet.conftest import fleet, postgres  # noqa: F401

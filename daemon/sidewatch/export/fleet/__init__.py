"""The PostgreSQL database that keeps the records of many hosts. It needs `sidewatch[fleet]`."""

import importlib.util

from sidewatch.errors import SidewatchError

if not importlib.util.find_spec("psycopg"):
    raise SidewatchError("a fleet's database needs psycopg: pip install 'sidewatch[fleet]'")

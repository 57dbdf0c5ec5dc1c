"""A real PostgreSQL on loopback, in a folder of its own, that asks each role for its password."""

import contextlib
import glob
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from cli import commands
from harness import needs
from harness.daemon import free_address
from harness.waiting import wait_for


class Postgres:
    def __init__(self, *settings):
        initdb = needs.program("initdb", *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")))
        self._programs = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="sw-pg-"))  # pytest's own are closed to others.
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._as_user["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        self.address, self.password, self.process = free_address(), secrets.token_hex(8), None
        self._settings = ("fsync=off", "unix_socket_directories=", *settings)

    def __enter__(self):
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = "-D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        command = [self._programs / "initdb", *options.split()]
        try:
            subprocess.run(command, check=True, capture_output=True, **self._as_user)
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        host, port = self.address.split(":")
        command = [self._programs / "postgres", "-D", "data", "-h", host, "-p", port]
        command += [f"--{setting}" for setting in self._settings]
        with (log := self._folder / "log").open("ab") as file:
            self.process = subprocess.Popen(command, stderr=file, **self._as_user)
        wait_for(self._answers, "PostgreSQL", 60, log.read_text)
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)  # It ends its connections, and saves.
            self.process.wait(120)
        self.process = None

    def url(self, database, role="owner"):
        return f"postgresql://{role}:{self.password}@{self.address}/{database}"

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True


class Fleet:
    """One database in it, as `sidewatch fleet init` makes it."""

    def __init__(self, server, options=None):
        """With `options` for CREATE DATABASE, it is there before `fleet init`."""
        self.server, name = server, f"fleet_{secrets.token_hex(4)}"
        roles = "owner", "sidewatch_writer", "sidewatch_reader"
        self.owner, self.writer, self.reader = (server.url(name, role) for role in roles)
        if options:
            self.sql(f"CREATE DATABASE {name} {options}", url=server.url("postgres"))
        passwords = {f"SIDEWATCH_{r}_PASSWORD": server.password for r in ("WRITER", "READER")}
        commands.run("fleet", "init", self.owner, env=passwords)

    def settings(self, **more):
        return {"url": self.writer, "interval_seconds": 0.1, **more}

    def sql(self, query, *values, url=None):
        with psycopg.connect(url or self.owner, autocommit=True) as db:
            cursor = db.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def add(self, host="pod-1", journal=1, state=None, **parts):
        """As a sidecar of any release would."""
        state = {"stopped": True} if state is None else state
        parcel = psycopg.types.json.Jsonb(
            {"host": host, "journal": journal, "state": state} | parts
        )
        self.sql("SELECT sidewatch.add(%s)", parcel, url=self.writer)

    def run(self, *args, **options):
        return commands.run(*args, "--fleet", self.reader, **options)

    def records(self, *args):
        return commands.records(*args, "--fleet", self.reader)

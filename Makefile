PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on other processes, so more workers than cores pays.
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup

.PHONY: run demo test lint

run: .venv/installed
	@exec $(BIN)/sidewatch run $(ARGS)

demo: .venv/installed
	@exec $(BIN)/sidewatch demo $(ARGS)

test: .venv/installed-dev
	$(PYTEST) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

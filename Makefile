PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on other processes, so more workers than cores pays.
PYTEST := $(BIN)/pytest -n 6 --dist loadgroup
QUICK := not (slow or long or system)
UNDER_LOAD := tests/memory/under_load.sh $(BIN)/pytest -q --dist loadgroup -m 'long or not long'
# Or each process of a test run would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo check test test-slow test-system lint generate bench faults guards verdicts soak fuzz node-packages go-worker

run: .venv/installed
	@exec $(BIN)/sidewatch run $(ARGS)

demo: .venv/installed
	@exec $(BIN)/sidewatch demo $(ARGS)

# Lint, and the tests that start no process. Their files are in memory; `test` uses the disk.
check: lint
	TMPDIR=/dev/shm $(BIN)/pytest -q -n 3 --dist loadgroup -m '$(QUICK)' --in-process \
		-o tmp_path_retention_policy=failed $(ARGS)

test: .venv/installed-dev
	$(PYTEST) -m '$(QUICK)' $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m 'slow and not long' $(ARGS)

# As root: the unit, Docker, gVisor and a Kubernetes API server, each in namespaces of its own.
test-system: .venv/installed-dev go-worker
	.ci/install-system
	$(BIN)/pytest -m system $(ARGS)

faults: .venv/installed-dev
	$(BIN)/pytest -m long $(addprefix tests/,faults delivery fleet api customers hub spans) $(ARGS)

# The table of verdicts, 20 times in a row with every core kept busy.
verdicts: .venv/installed-dev
	VERDICT_ROUNDS=20 $(UNDER_LOAD) -n 6 --timeout 3600 tests/memory/test_verdict_table.py
	$(UNDER_LOAD) -n 3 tests/memory/test_honest_sessions.py tests/memory/test_shared_store.py
	AWAY_EXAMPLES=500 $(BIN)/pytest -q --timeout 3600 tests/memory/test_away_model.py

# Every way to change a store under each guarded worker, as root, and honest sessions.
guards: .venv/installed-dev
	$(BIN)/pytest -n 2 -m long --timeout 0 tests/guards tests/worker $(ARGS)

soak: .venv/installed-dev
	$(BIN)/pytest -m long -s --timeout 0 tests/soak $(ARGS)

bench: .venv/installed-bench .venv/otelcol/otelcol
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

fuzz: .venv/installed-fuzz
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

# The dashboards, the alert rules and the references. A test fails if one is out of date.
generate: .venv/installed-dev
	$(BIN)/python config/grafana/build_dashboard.py
	$(BIN)/python config/grafana/fleet/build_dashboard.py
	PYTHONPATH=tests $(BIN)/python -m manual.generate

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

node-packages:
	cd tests/node && npm install --no-package-lock --no-audit --no-fund

go-worker:
	cd tests/worker_rig/go && PATH="$(CURDIR)/.venv/go/bin:$$PATH" CGO_ENABLED=0 go build -o worker .

# The OpenTelemetry Collector, which the benchmark runs beside sidewatch. Its builder needs Go.
.venv/otelcol/otelcol: tests/bench/otelcol/builder.yaml
	PATH="$(CURDIR)/.venv/go/bin:$$PATH" go run go.opentelemetry.io/collector/cmd/builder@v0.160.0 --config $<

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev,$*]'
	@touch $@

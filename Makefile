# Every target sets up what it needs in .venv, from Python 3.11 or later alone.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
# uv, because pip takes many minutes to resolve the agent frameworks together.
INSTALL := $(BIN)/uv pip install --quiet
# Or each process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
# Processes for the long suites. 0 runs them in pytest's own, as a debugger needs.
JOBS ?= auto
PARALLEL := --numprocesses $(JOBS) --dist loadfile

.PHONY: demo environments test test-quick test-crewai test-pinned test-floors test-cluster lint format generate fit bench clean

demo: .venv/.product
	$(BIN)/mastwatch demo $(ARGS)

environments: .venv/.development .venv-crewai/.installed .venv-pinned/.installed .venv-floors/.installed

test: .venv/.development
	$(BIN)/pytest $(PARALLEL) --ignore tests/hooks/crewai --ignore tests/hooks/pinned $(ARGS)

test-quick: .venv/.development
	$(BIN)/pytest tests/test_layers.py tests/test_docs.py tests/detectors/test_loop_contract.py tests/engine \
		tests/ingest/assembly tests/ingest/dialects tests/ingest/files $(ARGS)

test-crewai: .venv-crewai/.installed
	.venv-crewai/bin/pytest tests/hooks/crewai $(ARGS)

test-pinned: .venv-pinned/.installed
	.venv-pinned/bin/pytest tests/hooks/pinned $(ARGS)

# The service, the commands and the hook, with each dependency at the lowest version that pyproject.toml allows.
test-floors: .venv-floors/.installed
	.venv-floors/bin/pytest tests/test_end_to_end.py tests/test_config.py tests/test_events.py tests/ingest/otlp \
		tests/ingest/dialects tests/ingest/files/test_files.py tests/store/test_upgrade.py $(ARGS)

test-cluster: .venv/.development
	$(BIN)/pytest -m cluster tests/server/cluster tests/deploy $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.development
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

generate: .venv/.development
	$(BIN)/python -m deploy.generate
	$(BIN)/python -m docs.generate

fit: .venv/.fit
	$(BIN)/python -m fit $(RUNS)

bench: .venv/.development
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.long_run
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.flood
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.pages
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.hook

clean:
	rm -rf .venv .venv-* .tools .mypy_cache .ruff_cache .pytest_cache

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "mastwatch needs Python 3.11 or later: make PYTHON=/path/to/python3"; exit 1; }
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.development: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable '.[cluster]' --group test --group lint --group frameworks --group fit
	@touch $@ .venv/.product .venv/.fit

.venv/.fit: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable . --group fit
	@touch $@ .venv/.product

# Environments whose requirements conflict with the main one's.
WITH_crewai := . --group crewai
WITH_pinned := . --group pinned-frameworks
WITH_floors := '.[postgres]' --group floors --resolution lowest-direct

.venv-%/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D)/bin/python --editable $(WITH_$*)
	@touch $@

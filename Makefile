PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
# Test workers. Each has a cluster of its own, and two cores bear two clusters.
JOBS ?= 2
WORKERS := -n $(JOBS) --dist loadfile

.PHONY: demo test test-rest test-full test-unit test-integration test-e2e test-nodes test-frameworks test-upstream soak bench bench-recovery lint format generate bytecode

demo: $(RUNNABLE)
	$(BIN)/trainwarden demo

# docs/testing.md describes the tiers.
test: test-unit
	$(BIN)/pytest tests/integration tests/e2e -m quick $(WORKERS)

test-full: test
	$(MAKE) test-rest

# All that `test-full` adds to `test`.
test-rest: bytecode
	$(BIN)/pytest tests/integration -m 'not quick' $(WORKERS)
	$(BIN)/pytest tests/e2e -m 'not quick' $(WORKERS)
	$(MAKE) test-nodes $(if $(wildcard ../shared/upstream),test-upstream)

test-unit: bytecode
	$(BIN)/pytest tests/unit -n 2

test-integration: bytecode
	$(BIN)/pytest tests/integration $(WORKERS)

test-e2e: bytecode
	$(BIN)/pytest tests/e2e $(WORKERS)

# One cluster of three real nodes is all that two cores bear.
test-nodes: bytecode
	$(BIN)/pytest tests/nodes

# It reads files of Kubeflow's that are not in this repository.
test-upstream: bytecode
	$(BIN)/pytest tests/upstream $(WORKERS)

# Not part of `test-full`: its first run installs several gigabytes.
test-frameworks: $(INSTALLED)
	$(BIN)/pytest tests/frameworks

soak: $(INSTALLED)
	$(BIN)/pytest tests/soak -n 2 --dist loadfile -rfP

bench: bytecode
	$(BIN)/python -m bench --plot docs/performance.png

bench-recovery: bytecode
	$(BIN)/python -m bench agent restart useful

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(INSTALLED)
	$(BIN)/python hack/pod_schema.py
	$(BIN)/python hack/deploy.py

# As an install has it. Under PYTHONDONTWRITEBYTECODE, each start would compile the source anew.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q cmd controller informers localcluster workqueue

# Without the tools for development, and without compiling modules that the demo never imports.
$(RUNNABLE): setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[local]'
	touch $@

$(INSTALLED): setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(RUNNABLE)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

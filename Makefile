PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
# With this set, each test worker would compile every test file anew.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/pytest --dist loadfile
# Each part, below, has one cluster at a time. Two cores bear two clusters.
JOBS ?= 2
PARTS := --jobs=$(JOBS) --keep-going --output-sync=target --no-print-directory
# These read files of Kubeflow's that are not in this repository.
UPSTREAM := $(wildcard ../shared/upstream)
RUNNING_CASES := tests/upstream/test_running_cases.py

.PHONY: demo test test-rest test-full test-unit test-integration test-e2e test-nodes test-frameworks test-gpu test-upstream soak bench bench-recovery lint format generate bytecode downloads
.PHONY: integration-shared integration-alone e2e-shared e2e-alone upstream-alone nodes-alone two-clusters

demo: $(RUNNABLE)
	$(BIN)/trainwarden demo

# docs/testing.md describes the tiers.
test: test-unit
	$(MAKE) $(PARTS) ONLY='and quick' integration-shared integration-alone e2e-shared

test-full: test
	$(MAKE) test-rest

# All that `test-full` adds to `test`. In this order a shared part, which keeps the cores busy,
# runs beside a part with one worker, and the last two parts end at about the same time.
test-rest: bytecode
	$(MAKE) $(PARTS) ONLY='and not quick' WITH_E2E=$(if $(UPSTREAM),$(RUNNING_CASES)) \
		e2e-shared integration-alone e2e-alone integration-shared \
		$(if $(UPSTREAM),upstream-alone) nodes-alone
	$(MAKE) two-clusters

test-unit: bytecode
	$(BIN)/pytest tests/unit -n 2

test-integration: bytecode
	$(MAKE) $(PARTS) integration-shared integration-alone
	$(MAKE) two-clusters

test-e2e: bytecode
	$(MAKE) $(PARTS) e2e-shared e2e-alone

test-nodes: bytecode nodes-alone

test-upstream: bytecode
	$(PYTEST) tests/upstream -n $(JOBS)

# The parts. ONLY narrows down the marks of those that have quick tests.
integration-shared: $(INSTALLED)
	$(PYTEST) tests/integration -m 'not alone $(ONLY)' --share-cluster=integration -n 3

integration-alone: $(INSTALLED)
	$(BIN)/pytest tests/integration -m 'alone and not two_clusters $(ONLY)'

e2e-shared: $(INSTALLED)
	$(PYTEST) tests/e2e $(WITH_E2E) -m 'not alone $(ONLY)' --share-cluster=e2e -n 2

e2e-alone: $(INSTALLED)
	$(BIN)/pytest tests/e2e -m alone

upstream-alone: $(INSTALLED)
	$(BIN)/pytest tests/upstream --ignore=$(RUNNING_CASES)

nodes-alone: $(INSTALLED)
	$(BIN)/pytest tests/nodes

two-clusters: $(INSTALLED)
	$(BIN)/pytest tests/integration -m two_clusters

downloads: $(INSTALLED)
	$(BIN)/python -m tests.support.downloads

# Not part of `test-full`: its first run installs several gigabytes.
test-frameworks: $(INSTALLED)
	$(BIN)/pytest tests/frameworks

# GPU_PYTHON is a Python with a CUDA build of PyTorch. The scripts' logs stay under build/gpu.
test-gpu: $(INSTALLED)
	mkdir -p build
	$(BIN)/pytest tests/gpu -rfsP --basetemp=build/gpu

soak: $(INSTALLED)
	SOAK_FULL_SIZE=1 $(PYTEST) -n 2 -rfP tests/soak \
		tests/integration/production/test_chaos.py tests/integration/health/test_memory.py

bench: bytecode
	$(BIN)/python -m bench --plot docs/performance.png

bench-recovery: bytecode
	$(BIN)/python -m bench agent restart stops weights useful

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

# As an install has it, so that no test or benchmark times the compiler.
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

PYTHON ?= python3
PYTEST_ARGS ?=
BENCH_ARGS ?=
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: install demo test test-fast test-cluster lint format bench chaos

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/roadstead demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

test-fast: .venv/.installed-dev
	QUICK=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not large' \
		tests/unit tests/simulation $(PYTEST_ARGS)

test-cluster: .venv/.installed-dev
	$(BIN)/pytest --verbose --durations 0 --timeout 3600 tests/cluster $(PYTEST_ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

chaos: .venv/.installed-dev
	$(BIN)/python -m tests.integration.faults.chaos

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Roadstead needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.installed

IMAGE ?= roadstead:$(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' shared/roadstead/__init__.py)
ENGINE ?= docker

.PHONY: image
image:
	$(ENGINE) build --file deploy/Dockerfile --tag $(IMAGE) $(BUILD_ARGS) .

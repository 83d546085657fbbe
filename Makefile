PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
VIEW := build/view

# Bytecode is written on first use, not at installation. Without any, each process starts seconds later.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup run test lint types bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

run: setup
	$(BIN)/twin train betatron --out runs/betatron-$$(date +%Y%m%d-%H%M%S)

test: setup
	$(BIN)/twin simulators
	$(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) types

# Static tools cannot follow the folder mapping, so they read links in the installed shape.
types:
	mkdir -p $(VIEW)/twin
	find $(VIEW)/twin -type l ! -exec test -e {} \; -delete
	for path in twin/* aie models rtl scenarios; do ln -sfn ../../../$$path $(VIEW)/twin/; done
	cd $(VIEW) && $(BIN)/mypy --config-file ../../pyproject.toml -p twin
	cd $(VIEW) && $(BIN)/lint-imports --no-logo --no-cache ../../pyproject.toml

bench: setup
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python benchmarks/run.py

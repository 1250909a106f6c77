PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install install-bench demo docs lint test test-slow

install: .venv/installed

install-bench: .venv/installed-bench

demo: .venv/installed
	$(BIN)/aiem demo --workdir runs/demo

docs: .venv/installed-dev
	$(BIN)/mkdocs build

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

.venv/installed: pyproject.toml setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable ".[$*]"
	touch $@

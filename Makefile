PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PACKAGING := setup.cfg setup.py constraints.txt

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(BIN)/pcfg demo

# One thread a worker, so that the workers do not fight over the cores.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(PACKAGING) | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-test: $(PACKAGING) | $(BIN)/python
	$(INSTALL) '.[test]'
	@touch $@ $(VENV)/.installed

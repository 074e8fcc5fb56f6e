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

lint: $(VENV)/.installed-test $(VENV)/requirements.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/deptry pcfg_torch --requirements-files $(VENV)/requirements.txt
	$(BIN)/mypy

# What users can install, for deptry, which cannot read setup.cfg. The test extra is left out.
$(VENV)/requirements.txt: setup.cfg | $(BIN)/python
	$(BIN)/python -c 'import configparser; c = configparser.ConfigParser(); c.read("$<"); \
	  print(c["options"]["install_requires"], *(v for k, v in c.items("options.extras_require") if k != "test"))' > $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(PACKAGING) | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-test: $(PACKAGING) | $(BIN)/python
	$(INSTALL) '.[test]'
	@touch $@ $(VENV)/.installed

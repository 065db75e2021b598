PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test pytest lint install

demo: install
	$(BIN)/python -m tftrain.train --flagfile=configs/demo.flags

quick: install
	$(BIN)/ruff check .
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m quick

test: lint pytest

# One worker more than there are cores, since the tests of clusters and kills mostly wait.
pytest: install
	$(BIN)/python -m pytest -q -n 3 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

install: .venv/installed

.venv/installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

PYTHON ?= python3.11
VENV ?= .venv
DATA ?= ../shared/data
PORT ?= 8000
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo passkey fleet test test-fast lint docs install

demo: $(INSTALLED)
	$(BIN)/bioauth demo --out build/demo

passkey: $(INSTALLED)
	$(BIN)/python examples/passkey/app.py --data $(DATA) --port $(PORT)

fleet: $(INSTALLED)
	$(BIN)/python examples/fleet.py --data $(DATA)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/generate_api.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

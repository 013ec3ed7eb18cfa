PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: cases test lint install

cases: $(INSTALLED)
	$(BIN)/pytest cases -n auto $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest tests -n auto $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

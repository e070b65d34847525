PYTHON ?= python3.11
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The same pins, but for TransformerLens 4 and transformers, which it bounds lower.
VENV4 := .venv-tl4
# Two test processes of one thread each are faster than one of two threads.
PYTEST := OMP_NUM_THREADS=1 python -m pytest -n 2 --dist loadfile

.PHONY: run test test-slow test-tl4 lint bench reproduce

run: $(INSTALLED)
	$(BIN)/counterlens run

reproduce: $(INSTALLED)
	$(BIN)/counterlens reproduce

test: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(PYTEST) -m slow
	PATH="$(abspath $(BIN)):$$PATH" $(PYTEST) --nbmake notebooks

test-tl4: $(VENV4)/.installed
	PATH="$(abspath $(VENV4))/bin:$$PATH" $(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV4)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV4)
	grep -vE '^(transformer-lens|transformers)==' constraints.txt > $(VENV4)/constraints.txt
	$(VENV4)/bin/pip install --quiet --constraint $(VENV4)/constraints.txt --editable ".[dev]" "transformer-lens==4.5.0"
	touch $@

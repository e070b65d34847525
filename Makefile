# The first Python on the PATH that is new enough.
PYTHON ?= $(shell for python in python3.11 python3 python3.12 python3.13 python3.14 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The same pins, but for TransformerLens 4 and transformers, which it bounds lower.
VENV4 := .venv-tl4
# Every dependency at the lowest version that pyproject.toml allows.
VENV_LOWEST := .venv-lowest
# Two test processes of one thread each are faster than one of two threads.
PYTEST := OMP_NUM_THREADS=1 python -m pytest -n 2 --dist loadfile
NEW_VENV = $(or $(PYTHON),$(error counterlens needs Python 3.11 or later; name yours with PYTHON=)) -m venv $(@D)

.PHONY: run test test-slow test-tl4 test-lowest lint validate bench reproduce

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

test-lowest: $(VENV_LOWEST)/.installed
	PATH="$(abspath $(VENV_LOWEST))/bin:$$PATH" $(PYTEST) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: $(INSTALLED)
	$(BIN)/python validation/run.py

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py

$(INSTALLED): pyproject.toml constraints.txt
	$(NEW_VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV4)/.installed: pyproject.toml constraints.txt
	$(NEW_VENV)
	grep -vE '^(transformer-lens|transformers)==' constraints.txt > $(VENV4)/constraints.txt
	$(VENV4)/bin/pip install --quiet --constraint $(VENV4)/constraints.txt --editable ".[dev]" "transformer-lens==4.5.0"
	touch $@

$(VENV_LOWEST)/.installed: pyproject.toml
	$(NEW_VENV)
	sed -nE '/^dependencies/,/^]/s/ *"(.*)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(VENV_LOWEST)/constraints.txt
	$(VENV_LOWEST)/bin/pip install --quiet --constraint $(VENV_LOWEST)/constraints.txt --editable ".[dev]"
	touch $@

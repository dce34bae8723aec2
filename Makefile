# `make check` and `make test` need only Python 3.11+, make and g++. Both use a GPU when there is one.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: check quick test lint docs

check: $(VENV)/.installed
	$(BIN)/kernel-verify check $(ARGS)

# The search, the inputs, the oracle and the reports, with few kernels to compile.
QUICK := tests/search tests/report tests/inputs tests/stored tests/test_cache.py \
	$(addprefix tests/oracle/test_,$(addsuffix .py,masking resolution codes picks products tightness))

quick: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(QUICK) $(ARGS)

test: $(VENV)/.installed
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site, in build/docs. Any warning, such as a broken link, fails it.
docs: $(VENV)/.installed
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev,docs]'
	touch $@

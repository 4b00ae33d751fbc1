PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmarks
.PRECIOUS: .venv/has-%

demo: .venv/has-plot
	$(BIN)/python examples/plot_quick_start.py

# One thread for each of the two test processes; the tests are too small to gain from more.
test: .venv/has-test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Also runs every example.
docs: .venv/has-docs
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build/html

# pyDVL's own pins conflict with current numpy and scikit-learn, with which it nevertheless runs.
benchmarks: .venv/has-benchmarks
	$(BIN)/pip install -q --no-deps pydvl==0.10.0
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@

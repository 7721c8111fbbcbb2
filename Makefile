PYTHON ?= python3
BIN := .venv/bin
# transformers still needs the 0.x line of tokenizers, so both get a folder of their own. The text tests run
# under it as well, and so do those that compare imported models with transformers.
OLD_TOKENIZERS := .venv/tokenizers-0

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/polytoken demo

test: .venv/installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
	PYTHONPATH=$(OLD_TOKENIZERS) $(BIN)/pytest tests/tokenizers/test_text.py tests/models/test_pretrained.py

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev,public,cad,memory,fp8]"
	$(BIN)/python -m pip install --upgrade --no-deps --target $(OLD_TOKENIZERS) "tokenizers<1" transformers
	touch $@ .venv/installed

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@

demo: .venv/installed
	mkdir -p demo
	test -e demo/demo.yaml || cp deformer/recipes/tuned/digits.yaml demo/demo.yaml
	DEFORMER_EXPERIMENTS_DIR=. $(BIN)/python train_deformer.py demo
	$(BIN)/deformer figures demo

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

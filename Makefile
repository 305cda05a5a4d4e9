PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo docs test test-slow lint bench

demo: .venv/demo.installed
	$(BIN)/softtwin demo --out demo --overwrite

docs: .venv/docs.installed
	$(BIN)/python -m docsite

test: .venv/dev.installed
	$(PYTEST) -m "not slow"

test-slow: .venv/dev.installed
	$(PYTEST) -m slow

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

EXTRAS_demo := [train,mujoco]
EXTRAS_dev := [train,bullet,mujoco,rig,view,cluster,ros,bench,docs,dev]
EXTRAS_docs := [docs]
EXTRAS_bench := [train,bench]

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing softtwin$(EXTRAS_$*) into .venv"
	$(INSTALL) ".$(EXTRAS_$*)"
	@touch $@

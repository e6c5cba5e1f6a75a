PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint test-install test-servers bench

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-install: $(VENV)/.dev
	scripts/test-install.sh $(BIN)/python

SERVERS ?= all
test-servers: $(VENV)/.dev
	scripts/test-servers.sh $(SERVERS)

bench: $(VENV)/.dev .venv-uqlm/.ready .venv-polygraph/.ready
	$(BIN)/python benchmarks/speed.py $(ARGS)

# The libraries that the benchmark compares with need other releases of transformers and NumPy than ours.
PEER_uqlm := uqlm==0.6.7 'transformers<5' pyarrow==21.0.0 langchain-huggingface
PEER_polygraph := lm-polygraph==0.7.0
.venv-%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt $(PEER_$*)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.base

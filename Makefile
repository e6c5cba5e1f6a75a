PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --editable
# The test models are too small to keep two threads busy, so each core gets a process of its own.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo train fit test test-slow lint test-install test-servers test-verifier test-gpu bench

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

# DATA is a folder with ragtruth.jsonl and the other public sets that training/README.md lists. It can be resumed.
train: $(VENV)/.dev
	$(BIN)/python -m training.train english --data $(DATA)
	$(BIN)/python -m training.train multilingual --data $(DATA)

fit: $(VENV)/.dev
	$(BIN)/python -m training.fit

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-install: $(VENV)/.dev
	scripts/test-install.sh $(BIN)/python

SERVERS ?= all
test-servers: $(VENV)/.dev
	scripts/test-servers.sh $(SERVERS)

# Skips where there is no CUDA device. GLIBGUARD_TEST_DEVICE names another, such as mps.
test-gpu: $(VENV)/.dev
	$(BIN)/python -m pytest tests/backends/local/test_gpu.py --capture=no -rs

# The verifier's prompt needs a larger window than the other tests allow.
test-verifier: $(VENV)/.dev
	CONTEXT=10240 scripts/test-servers.sh llama.cpp $(BIN)/python -m pytest tests/verifiers/test_real_verifier.py

bench: $(VENV)/.dev .venv-uqlm/.ready .venv-polygraph/.ready
	$(BIN)/python benchmarks/speed.py $(ARGS)

# The libraries that the benchmark compares with need older releases of Python, transformers and NumPy than ours.
PEER_PYTHON ?= python3.13
PEER_uqlm := uqlm==0.6.7 'transformers<5' pyarrow==21.0.0 langchain-huggingface
PEER_polygraph := lm-polygraph==0.7.0
.venv-%/.ready:
	$(PEER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PEER_$*)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.base

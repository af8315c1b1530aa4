# TensorFlow Quantum has wheels only for these Pythons, on Linux x86-64.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
SEED ?= 0
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)-seed-$(SEED)

.PHONY: install demo test lint peers

install: .venv/installed

.venv/installed: requirements.txt setup.py
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/vqdqn train frozen-lake --seed $(SEED) --out $(RUN)
	$(BIN)/vqdqn export $(RUN)
	$(BIN)/vqdqn evaluate $(RUN) --device valencia --shots 1024 --shots 8192

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The peers need a newer JAX than TensorFlow Quantum allows, and Python 3.12, and so an environment of their own.
peers: install
	$(BIN)/uv venv --quiet --allow-existing --python 3.12 .peers-venv
	$(BIN)/uv pip install --quiet --python .peers-venv/bin/python --compile-bytecode -r benchmarks/peers/requirements.txt

# On Python 3.13 the package runs without TensorFlow Quantum.
PYTHON ?= $(shell for p in python3 python3.12 python3.11 python3.13; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12), (3, 13)])' 2>/dev/null && echo $$p && break; done)
PYTHON_313 ?= 3.13
BIN := .venv/bin
SEED ?= 0
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)-seed-$(SEED)
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --requirement requirements.lock --editable .

.PHONY: install demo test test-without-tfq lint lock peers

install: .venv/installed

.venv/installed: requirements.lock requirements.txt setup.py
	@test -n "$(PYTHON)" || { echo "Python 3.11 to 3.13 is needed: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'uv==0.14.0'
	$(INSTALL) --python $(BIN)/python
	touch $@

demo: install
	$(BIN)/vqdqn train frozen-lake --seed $(SEED) --out $(RUN)
	$(BIN)/vqdqn export $(RUN)
	$(BIN)/vqdqn evaluate $(RUN) --device valencia --shots 1024 --shots 8192

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-without-tfq: install
	$(BIN)/uv venv --quiet --allow-existing --python $(PYTHON_313) .venv-3.13
	$(INSTALL) --python .venv-3.13/bin/python
	.venv-3.13/bin/python -m pytest tests/test_platforms.py tests/test_saving.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra dev \
		requirements.txt setup.py \
		--output-file requirements.lock

# The peers need a newer JAX than TensorFlow Quantum allows, and Python 3.12, and so an environment of their own.
peers: install
	$(BIN)/uv venv --quiet --allow-existing --python 3.12 .peers-venv
	$(BIN)/uv pip install --quiet --python .peers-venv/bin/python --compile-bytecode -r benchmarks/peers/requirements.txt

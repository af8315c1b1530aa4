# .venv is the project's Python, which .python-version names. .venv-tfq is Python 3.12, the last that TensorFlow
# Quantum has wheels for. Both are made here, whatever the machine's default Python is.
VERSION := $(shell cat .python-version)
TFQ_VERSION := 3.12
TFQ_PLATFORM := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))
UV := .tools/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode
BIN := .venv/bin
PYTEST := -m pytest --numprocesses 2 --dist worksteal
SEED ?= 0
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)-seed-$(SEED)

.PHONY: install install-tfq demo test lint lock peers

install: .venv/installed
install-tfq: .venv-tfq/installed

# Run from outside the checkout, where pyenv does not ask for a version that may not be installed yet.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet 'uv==0.14.0'

.venv/installed: requirements.lock requirements.txt setup.py | $(UV)
	test -x .venv/bin/python$(VERSION) || scripts/make-venv $(UV) $(VERSION) .venv
	$(INSTALL) --python .venv --requirement requirements.lock --editable .
	touch $@

.venv-tfq/installed: requirements-tfq.lock requirements.txt setup.py | $(UV)
	@test -n "$(TFQ_PLATFORM)" || { echo "TensorFlow Quantum has wheels only for Linux x86-64." >&2; exit 1; }
	test -x .venv-tfq/bin/python$(TFQ_VERSION) || scripts/make-venv $(UV) $(TFQ_VERSION) .venv-tfq
	$(INSTALL) --python .venv-tfq --requirement requirements-tfq.lock --editable .
	touch $@

demo: | $(UV)
	@echo "Installing. The first time, this takes a few minutes."
	@set -e; \
	if $(MAKE) install-tfq >.tools/install-tfq.log 2>&1; then \
		vqdqn=.venv-tfq/bin/vqdqn engine=tfq; \
	else \
		echo "TensorFlow Quantum cannot be had here (see .tools/install-tfq.log), so this runs on Python $(VERSION) and the fused engine."; \
		test -x .venv/bin/python$(VERSION) || scripts/make-venv $(UV) $(VERSION) .venv; \
		$(INSTALL) --python .venv --constraint requirements.lock --editable .; \
		vqdqn=$(BIN)/vqdqn engine=fused; \
	fi; \
	$$vqdqn train frozen-lake --engine $$engine --seed $(SEED) --out $(RUN); \
	$$vqdqn export $(RUN); \
	$$vqdqn evaluate $(RUN) --device valencia --shots 1024 --shots 8192

test: install $(if $(TFQ_PLATFORM),install-tfq)
	$(BIN)/python $(PYTEST)
	$(if $(TFQ_PLATFORM),.venv-tfq/bin/python $(PYTEST) -m "tfq or both_pythons",@echo "TensorFlow Quantum's tests need Linux x86-64.")

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

LOCK := $(UV) pip compile --quiet --upgrade --no-header --no-annotate requirements.txt setup.py
lock: | $(UV)
	$(LOCK) --python-version $(VERSION) --universal --extra dev --extra box2d --output-file requirements.lock
	$(LOCK) --python-version $(TFQ_VERSION) --python-platform x86_64-manylinux_2_36 --extra test \
		--output-file requirements-tfq.lock

# The peers hold JAX back, and so get an environment of their own. Stock TensorFlow Quantum is a peer too.
peers: install $(if $(TFQ_PLATFORM),install-tfq)
	test -x .peers-venv/bin/python$(VERSION) || scripts/make-venv $(UV) $(VERSION) .peers-venv
	$(INSTALL) --python .peers-venv --requirement benchmarks/peers/requirements.txt

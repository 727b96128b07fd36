# Each target sets up the virtual environment that it needs. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
ARGS ?=
DEVICE ?= cpu

.PHONY: demo test test-gpu test-arm test-windows test-pythons lint docs bench clean

demo: .venv-demo/installed
	.venv-demo/bin/python examples/digits.py

# For example: make test ARGS="tests/machine -x"
test: .venv/installed
	.venv/bin/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# The device tests on a real GPU. They are skipped where there is none.
test-gpu: .venv/installed
	.venv/bin/python -m pytest tests/devices -m gpu -rs $(ARGS)

# A sample of the tests on other systems. Each unpacks what it needs into build/systems, and installs
# nothing elsewhere. ARGS names other tests, and SAMPLE=10 runs up to ten cases of each test.
# AArch64 Linux under qemu. Needs x86-64 Debian.
test-arm:
	PYTHON=$(PYTHON) tools/systems/arm.sh $(ARGS)

# Windows under Wine. Needs x86-64 Debian and micromamba.
test-windows:
	PYTHON=$(PYTHON) tools/systems/windows.sh $(ARGS)

# The oldest Python that we declare and the newest, or VERSIONS="3.12 3.13". Needs micromamba.
test-pythons:
	PYTHON=$(PYTHON) tools/systems/pythons.sh $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Builds the manual into site/.
docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build

# For example: make bench ARGS="steps --workloads tiny mlp", or ARGS=all, ARGS=--help or DEVICE=cuda
bench: .venv/installed
	.venv/bin/python -m benchmarks $(ARGS) --device $(DEVICE)

clean:
	rm -rf .venv .venv-demo .venv-docs build dist site .mypy_cache .pytest_cache .ruff_cache .hypothesis

.venv/installed: EXTRA = test,bench
.venv-demo/installed: EXTRA = demo
.venv-docs/installed: EXTRA = docs
.venv/installed .venv-demo/installed .venv-docs/installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@

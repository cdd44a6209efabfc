PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint proto benchmarks clean

# These two releases of NumPy have no wheels for Pythons after 3.13.
demo: .venv/installed
	$(BIN)/fleet run examples/unique/spec.toml $$($(BIN)/python -c 'import sys; print("--set python=3.13" * (sys.version_info >= (3, 14)))')

test: .venv/installed-dev
	$(BIN)/python -m tests.rig.openssh
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

proto: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" proto/generate.sh

benchmarks: .venv/installed-dev
	$(BIN)/python -m tests.rig.openssh
	for name in start_up warm_run probe_accuracy shipping noise_replay; do $(BIN)/python -m benchmarks.$$name || failed=1; done; exit $${failed:-0}

clean:
	rm -rf .venv .tools dist

# Debian's Python makes no venv with pip in it unless python3-venv is installed, so the pip outside may have to serve.
.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fleet needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv >/dev/null 2>&1 || $(PYTHON) -m venv --clear --without-pip .venv

PIP = $$(test -x $(BIN)/pip && echo $(BIN)/pip || echo $(PYTHON) -m pip --python $(BIN)/python)

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-3.13 lint proto lab lab-down benchmarks gpu-check clean

# These two releases of NumPy have no wheels for Pythons after 3.13.
demo: .venv/installed
	@$(BIN)/fleet run examples/unique/spec.toml $$($(BIN)/python -c 'import sys; print("--set python=3.13" * (sys.version_info >= (3, 14)))')

# Tests spend much of their time asleep, so there are two workers for each CPU. The slow tiers start first.
# tests/measuring runs alone afterwards, because it needs idle CPUs.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 12))')

test: .venv/installed-dev
	$(BIN)/python -m tests.rig.openssh
	$(BIN)/python -m tests.rig.s3
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder tests/lab tests/integration tests/unit; \
	status=$$?; $(BIN)/python -m pytest tests/measuring && exit $$status
endif

# The part of the tests that is quick enough to repeat on another Python. For all of them, use a clone and PYTHON=.
test-3.13: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python "$$($(BIN)/python -m tests.rig.pythons 3.13)" .tools/3.13
	$(PIP_INTO) .tools/3.13/bin/python install --quiet --no-compile --editable '.[dev]'
	.tools/3.13/bin/python -m pytest -q -p no:cacheprovider --numprocesses auto --dist loadfile tests/unit tests/integration/test_agent.py -k 'not 3.7'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

proto: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" proto/generate.sh

lab: .venv/installed-dev
	$(BIN)/python -m tests.rig.lab up

lab-down: .venv/installed-dev
	$(BIN)/python -m tests.rig.lab down

BENCHMARKS ?= start_up warm_run probe_accuracy command_accuracy shipping noise_replay history_replay turns_replay search_replay cut_link faults hosts_race many_hosts slow_hosts outliers_replay identify profiling cases same_answer dear_setup bundled_runtime conda_speed environments bisections deep commits_race suites servers groups traces many_runs limits

benchmarks: .venv/installed-dev
	@$(BIN)/python -m tests.rig.lab prepare
	@$(BIN)/python -m tests.rig.openssh
	@for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed=1; done; exit $${missed:-0}

# On a host with an NVIDIA GPU. TORCH_PYTHON is an interpreter that has a CUDA build of torch.
TORCH_PYTHON ?= python3

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check $(TORCH_PYTHON)

clean:
	test ! -d .tools/lab/standing || $(BIN)/python -m tests.rig.lab down
	rm -rf .venv .tools dist

# Debian's Python makes no venv with pip in it unless python3-venv is installed, so the pip outside may have to serve.
.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fleet needs Python 3.11 or later: run make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv >/dev/null 2>&1 || $(PYTHON) -m venv --clear --without-pip .venv

PIP = $$(test -x $(BIN)/pip && echo $(BIN)/pip || echo $(PYTHON) -m pip --python $(BIN)/python)

PIP_INTO = $$(test -x $(BIN)/pip && echo $(BIN)/pip || echo $(PYTHON) -m pip) --python

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	@echo "Installing fleet into .venv" >&2
	@$(PIP) install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	@echo "Installing fleet and its development tools into .venv" >&2
	@$(PIP) install --quiet --no-compile --editable '.[dev]'
	@touch $@ .venv/installed

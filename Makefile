# Needs only Python 3.11 or newer. Everything else is installed into .venv and the user's cache.
PYTHON ?= $(shell python3.11 -c "" 2>/dev/null && echo python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command "make lock"

# Many tests wait for a lock or a process, so even two cores keep three test processes busy. Each
# runs its own MongoDB servers, and a fourth would make the tests with short timeouts fail.
PARALLEL := --numprocesses 3 --dist worksteal

.PHONY: dev test matrix lint docs bench measure chaos lock

# Run a worker on the jobs in jobs/, with a local MongoDB if none answers.
dev: $(INSTALLED)
	$(BIN)/scheduler dev $(ARGS)

# One file: make test ARGS=path
test: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# The tests on the oldest and the newest supported versions. A part: make matrix ARGS="oldest path"
matrix: $(INSTALLED)
	$(BIN)/python -m tests.matrix $(PARALLEL) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Build the documentation into site/. A warning, such as a broken link, fails the build.
# Zensical only prints the warnings about docstrings, so look for those in its output.
docs: $(INSTALLED)
	$(BIN)/zensical build --clean --strict 2>.venv/docs.log || { cat .venv/docs.log; exit 1; }
	! grep -E '^(griffe|mkdocstrings)' .venv/docs.log

# Side by side with other queues, which it installs into the user's cache. See docs/internals/performance.md.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.peers $(ARGS)

# Each feature beside its baseline.
measure: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# Kill, freeze and cut off workers and servers, and check the promises. See docs/internals/chaos.md.
chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(ARGS)

# Pin what pyproject.toml asks for. Existing pins stay, unless: make lock ARGS=--upgrade
lock: $(INSTALLED)
	$(COMPILE) --output-file requirements/runtime.txt --extra dashboard \
		--extra secrets $(ARGS)
	$(COMPILE) --output-file requirements/dev.txt --constraints requirements/runtime.txt \
		--all-extras --group dev $(ARGS)

$(INSTALLED): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name it: make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

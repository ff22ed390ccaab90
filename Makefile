PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := cli protocol sandbox supervisor workers
PEERS := $(wildcard benchmarks/peers/needs/*.in)

# The prompt travels in the environment, so that neither make nor the shell reads it as code.
PROMPT ?= Say hello, and tell me in two sentences what you can do here.
unexport PROMPT
export PEPE_MAKE_PROMPT := $(value PROMPT)

.PHONY: run install test test-slow lint docs bench bench-peers lock clean

run: install
	@models=$$($(BIN)/pepe model list --json) && \
	if [ "$$models" = "[]" ]; then \
		echo "No model is configured, so this is the demo. To add one: $(BIN)/pepe setup" >&2; \
		$(BIN)/pepe demo; \
	else $(BIN)/pepe run -- "$$PEPE_MAKE_PROMPT"; fi

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.lock
	@test -n "$(PYTHON)" || { echo "Pepe needs Python 3.11 or newer: make PYTHON=/path/to/python" >&2; exit 2; }
	@echo "Installing into $(VENV) ..." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install -qq -r requirements.lock >&2
	@$(BIN)/pip install -qq --no-deps --no-build-isolation -e . >&2
	@$(BIN)/python -m compileall -q $(PACKAGES) >&2
	@touch $@

test: CHOSEN := not slow
test-slow: CHOSEN := slow
test test-slow: $(VENV)/.collected
	@$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/pytest -n 4 --dist worksteal -m '$(CHOSEN)' $(ARGS)

# Caches what pytest rewrites, or else each of its processes would do that. The run itself reports any error.
$(VENV)/.collected: $(VENV)/.installed
	@PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only -qq >/dev/null 2>&1 || true
	@touch $@

lint: install .typing/pepe
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports --no-cache

# Type checkers and editors cannot follow package-dir, so they get the installed shape as links.
.typing/pepe:
	mkdir -p $@
	for name in $(PACKAGES); do ln -s ../../$$name $@/$$name; done

docs: install
	$(BIN)/python scripts/write_references.py

bench: install
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-peers: install $(PEERS:benchmarks/peers/needs/%.in=.peers/%/.installed)
	PYTHONPATH=benchmarks/peers $(BIN)/python benchmarks/run_peers.py .peers

# An environment for each, since a peer would import the optional libraries that the others bring.
.peers/%/.installed: benchmarks/peers/needs/%.in benchmarks/peers/requirements.lock
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) -r $< -c benchmarks/peers/requirements.lock
	@touch $@

lock: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(PEERS) -o benchmarks/peers/requirements.lock

clean:
	rm -rf $(VENV) .peers .typing build dist *.egg-info .mypy_cache .ruff_cache .pytest_cache .hypothesis

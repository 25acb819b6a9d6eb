# The first of these that is Python 3.11 or later. Choose another with `make PYTHON=...`.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo test lint docs soak bench conformance

demo: .venv/installed
	$(BIN)/python examples/support/demo.py

# Tests with the same `xdist_group` mark share a process, and so their fixtures, and run one at a time.
test: .venv/installed
	$(BIN)/python -m compileall -q src tests benchmarks  # Once, for the many processes that tests start.
	$(BIN)/python -m pytest -n auto --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ruff, on PATH, lays out the signatures.
docs: .venv/docs-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m tools.manual

soak: .venv/installed
	$(BIN)/python -m pytest -n auto --postgres -m each_store
	$(BIN)/python -m tests.kills --kills 1000
	$(BIN)/python -m tests.pool --seconds 300
	STEPWELL_TEST_POOLER=transaction $(BIN)/python -m pytest tests/stores -k 'conformance and postgres'
	STEPWELL_TEST_POOLER=transaction $(BIN)/python -m tests.pool --seconds 150
	$(BIN)/python -m tests.pool.failover
	$(BIN)/python -m tests.pool.failover --pooler
	$(BIN)/python -m tests.pool.upgrade
	$(BIN)/python -m tests.pool.upgrade --postgres
	$(BIN)/python -m tests.file_kills --kills 500
	$(BIN)/python -m tests.file_kills --kills 500 --postgres --freezes 10
	$(BIN)/python -m tests.owner_kills --kills 100
	$(BIN)/python -m tests.owner_kills --kills 100 --postgres
	$(BIN)/python -m tests.simulator --seeds 100000

bench: .venv/installed
	$(BIN)/python -m compileall -q src  # As pip does for the peers.
	$(BIN)/python -m benchmarks.compare $(ARGS)

conformance: .venv/installed
	$(BIN)/python -m tests.mcp.conformance 'npx --yes @modelcontextprotocol/conformance@0.2.0-alpha.12' $(ARGS)

.venv/installed: pyproject.toml
	@test -n "$(PYTHON)" || { echo "Stepwell needs Python 3.11 or later, and none is on PATH."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[a2a,acp,anthropic,bedrock,documents,embeddings,evals,local,mcp,openai,otel,postgres,prices,server,vertex]' --group dev
	touch $@

# Without npm the site still builds, and shows its diagrams as text.
.venv/docs-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --no-compile --group docs
	! command -v npm >/dev/null || npm install --no-save --no-package-lock --no-audit --no-fund --ignore-scripts \
		--loglevel error --prefix .venv/mermaid @mermaid-js/tiny@12.4.0
	touch $@

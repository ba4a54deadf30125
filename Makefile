PYTHON ?= python3
BIN := .venv/bin
# The release that `make chaos` upgrades from.
RELEASE := a10d78b
# Or every process that a test or a benchmark starts would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo tickets test test-quick test-heavy combinations chaos fuzz test-llm lint bench bench-pipeline bench-batch bench-batches bench-gateway bench-streams bench-reloader generate protos constraints

demo: .venv/demo
	$(BIN)/inferbus demo

tickets: $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e '.[local,registry]' -r examples/tickets/requirements.txt
	$(BIN)/python examples/tickets/run.py

test: .venv/installed
	$(BIN)/pytest -n 4 --dist loadgroup --durations=10 -m 'not (alone or heavy or llm)'
	$(BIN)/pytest --durations=2 -m alone tests/chaos

test-quick: .venv/installed
	INFERBUS_TEST_SEEDS=10 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q -m 'not slow'

test-heavy: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup --durations=5 -m heavy

test-llm: .venv/installed
	$(BIN)/pytest -m llm

combinations: .venv/installed
	INFERBUS_TEST_SEEDS=10000 $(BIN)/pytest -n 2 -q tests/test_combinations.py

chaos: .venv/installed
	$(BIN)/python -m tests.chaos --delivery at-least-once --upgrade-from $(RELEASE)
	$(BIN)/python -m tests.chaos --delivery exactly-once --upgrade-from $(RELEASE)
	$(BIN)/python -m tests.chaos --delivery at-least-once
	$(BIN)/python -m tests.chaos --delivery exactly-once

fuzz: .venv/installed
	$(BIN)/uv pip install -q --python $(BIN)/python atheris
	$(BIN)/python -m tests.support.fuzz 120

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks.forwarder

bench-pipeline: .venv/installed
	$(BIN)/python -m benchmarks.pipeline

bench-batch: .venv/installed
	$(BIN)/python -m benchmarks.batch

bench-batches: .venv/installed
	$(BIN)/python -m benchmarks.batches

bench-gateway: .venv/installed
	$(BIN)/python -m benchmarks.gateway

bench-streams: .venv/installed
	$(BIN)/python -m benchmarks.streams

bench-reloader: .venv/installed
	$(BIN)/python -m benchmarks.reloader

generate: .venv/installed
	$(BIN)/python -m generate

# The oldest compiler that TensorFlow accepts, so that the result runs on every protobuf that we allow.
protos: $(BIN)/uv
	$(BIN)/uv tool run -q --from grpcio-tools==1.74.0 --with setuptools python-grpc-tools-protoc \
		-Ischemas --python_out=schemas --pyi_out=schemas schemas/inferbus_schemas/protos/*.proto

# Moves every pin to the newest release that fits.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate -o constraints.txt
	for wanted in tests/servers/*.in; do $(BIN)/uv pip compile -q $$wanted --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate -o $${wanted%.in}.txt; done

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e '.[dev]'
	touch $@

.venv/demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e '.[local]'
	touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "inferbus needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo "This Python cannot make a virtual environment: apt install python3-venv"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt uv

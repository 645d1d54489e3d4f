PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

# Each demo gets a folder of its own, so that none overwrites another.
DEMO := runs/demo$(if $(wildcard runs/demo),-$(shell date +%Y%m%d-%H%M%S))

demo: $(INSTALLED)
	$(BIN)/omnivorous train --model facebook/dinov2-small --max-seconds 120 --output $(DEMO)/model
	$(BIN)/omnivorous evaluate $(DEMO)/model --output $(DEMO)/report

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

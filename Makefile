PYTHON ?= python3
UV ?= $(if $(shell command -v uv),uv,.uv/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test

install: $(INSTALLED)

# uv finds or fetches the interpreter of .python-version, whichever one `python3` is.
.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

$(INSTALLED): pyproject.toml .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

# Each demo gets a folder of its own, so that none overwrites another.
DEMO := runs/demo$(if $(wildcard runs/demo),-$(shell date +%Y%m%d-%H%M%S))
VIEWS := --modalities rgb,depth,seg

demo: $(INSTALLED)
	$(BIN)/omnivorous train --model facebook/dinov2-small $(VIEWS) --max-seconds 15 --output $(DEMO)/model
	$(BIN)/omnivorous evaluate $(DEMO)/model $(VIEWS) --shifted --output $(DEMO)/report
	$(BIN)/omnivorous ready --output $(DEMO)/ready
	$(BIN)/omnivorous evaluate $(DEMO)/ready $(VIEWS) --shifted --output $(DEMO)/ready-report

# A day: httpcore2 fails to connect where the shell's timeout is longer than a selector can wait.
test: export HF_HUB_ETAG_TIMEOUT = 86400
test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

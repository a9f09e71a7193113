# Needs python3 and make. Where uv is missing, it is installed into .tools/. uv then finds or
# downloads the Python of .python-version.
PYTHON ?= python3
UV := $(shell command -v uv 2>/dev/null || echo .tools/bin/uv)
RUN := $(UV) run --locked

.PHONY: install demo test lint docs benchmark

install: $(UV)
	$(UV) sync --locked --all-extras

demo: $(UV)
	$(RUN) microlake demo

test: install
	$(RUN) pytest -n 2 --dist loadfile

lint: install
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

# The pages that are generated from the code.
docs: $(UV)
	$(RUN) python docs/generate.py

# Every interface, and ten times the usual input. Linux only; it takes about half an hour.
benchmark: install
	$(RUN) python benchmarks/interfaces.py
	$(RUN) python benchmarks/video_speed.py
	$(RUN) python benchmarks/scale.py

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv

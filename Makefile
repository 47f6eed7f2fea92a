# Each target sets up what it needs, in the virtual environment $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := pyproject.toml CMakeLists.txt $(shell find glmnet_bridge/_core/src -type f)
BUILD_TOOLS = cmake ninja $(shell $(PYTHON) -c "import shlex, tomllib; \
	print(shlex.join(tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires']))")

.PHONY: demo test lint docs bench sanitize portable postgres oldest release clean

demo: $(VENV)/installed
	@$(BIN)/python docs/demo.py

test: $(VENV)/installed $(VENV)/with-test
	$(BIN)/python -m pytest -n auto --dist loadfile -q

lint: $(VENV)/installed $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/typed_calls.py
	$(BIN)/lint-imports

docs: $(VENV)/installed $(VENV)/with-docs
	@echo "Drawing the front picture."
	@$(BIN)/python docs/picture.py
	@echo "Building the manual. Every example is run, which takes some minutes."
	@PATH="$(abspath $(BIN)):$$PATH" sphinx-build -W --keep-going docs docs/_build/html
	@echo "Open docs/_build/html/index.html in a browser."

bench: $(VENV)/installed $(VENV)/with-bench
	$(BIN)/python -m benchmarks.glm

# The core's tests under AddressSanitizer and UBSan, on a build of their own. It needs GCC.
sanitize: $(VENV)/installed $(VENV)/with-test
	PYTHON=$(BIN)/python tests/sanitize.sh

# The kernels under clang, on ARM and on Windows, by emulation. The script lists what it needs.
portable: $(VENV)/installed
	PYTHON=$(BIN)/python PLAIN_BUILD=build/$(notdir $(VENV)) tests/portable/run.sh $(MACHINES)

# The SQL tests on a PostgreSQL cluster of their own. It needs Debian's postgresql.
postgres: $(VENV)/installed $(VENV)/with-test $(VENV)/with-postgres
	PYTHON=$(BIN)/python tests/postgres.sh

# The tests again, on the oldest dependencies and build tools that we allow. It needs Python 3.11.
oldest:
	PIP_CONSTRAINT=$(abspath tests/oldest.txt) $(MAKE) test VENV=.venv-oldest

release: | $(BIN)/python
	$(BIN)/python -m pip install --quiet build
	$(BIN)/python tests/release.py $(ROUTES)

clean:
	rm -rf $(VENV) .venv-oldest build dist docs/_build docs/generated docs/notebooks

$(BIN)/python:
	@echo "Making a virtual environment in $(VENV), with the build tools."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --upgrade pip $(BUILD_TOOLS)

# The core is compiled in build/, so that only what has changed is compiled again.
INSTALL = PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install \
	--no-build-isolation --config-settings=build-dir=build/$(notdir $(VENV)) --editable

# pip passes on the compiler's progress only when verbose. The log keeps all that it says.
LOG = $(VENV)/install.log
$(VENV)/installed: $(CORE) | $(BIN)/python
	@echo "Compiling the core, then installing its dependencies. The first time takes some minutes."
	@rm -f $@
	@($(INSTALL) . --verbose 2>&1 && touch $@) | tee $(LOG) | \
		grep --line-buffered -E '^ *\[[0-9]+/[0-9]+\]|^Installing collected' || true
	@test -f $@ || { cat $(LOG); exit 1; }

$(VENV)/with-%: pyproject.toml | $(VENV)/installed
	@echo "Installing the packages of the '$*' extra."
	@$(INSTALL) ".[$*]" --quiet
	@touch $@

PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
SPEEDUPS := reference_broker/core/_speedups.c
PACKAGES := common spec codec sessions client reference_broker conformance fuzz extend generators spark router benchmark command

.PHONY: build/bytecode analysis-bench bench soak conform site serve quick test test-all steady verdicts blind mqtt-brokers fuzz fuzz-bench fuzz-parsers lint lint-web stubs system-packages clean

# make conform [TARGET=host:port] [ARGS='--strict --json out.json']
conform: .venv/base
	@$(BIN)/tbus-conform $(if $(TARGET),'$(TARGET)',--spawn '$(BIN)/tbus-broker --port {port}') $(ARGS)

# The tests start thousands of Python processes, which share one cache of bytecode.
quick test test-all: export PYTHONPYCACHEPREFIX := $(CURDIR)/build/bytecode
quick test test-all: export PYTHONDONTWRITEBYTECODE :=
test: CHOSEN := -m 'not slow$(if $(WITHOUT), and not $(WITHOUT))'
test-all: CHOSEN := --cov --cov-report=term --cov-report=html
test-all: PROGRAMS := zsh:zsh fish:fish
test-all: .venv/cluster-tests .venv/vision
test test-all:
	@$(MAKE) --no-print-directory --jobs 3 system-packages build/tools lint build/bytecode PROGRAMS='$(PROGRAMS)'
	$(BIN)/pytest -n 4 --dist loadgroup $(CHOSEN) $(ARGS)

# The tests that need no other program, and start few processes.
QUICK := tests/spec tests/common tests/codec tests/conformance/engine tests/reference_broker/core

quick: lint
	$(BIN)/pytest -n 2 -q -m 'not slow' $(QUICK) $(ARGS)

# Filled beside the type check, or every worker would compile the same modules. Errors show later.
build/bytecode: .venv/dev
	-@$(BIN)/pytest --collect-only >/dev/null

site: .venv/site
	@$(BIN)/tbus-gen site --out build/site

PORT ?= 8000

serve: site
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site $(PORT)

# The long forms of the suite's own tests, outside CI.
steady: .venv/dev
	$(BIN)/python -m bench.steady $(ARGS)

verdicts: .venv/dev
	$(BIN)/python -m bench.verdicts $(ARGS)

blind: .venv/dev
	$(BIN)/python -m bench.blind suite $(ARGS)
	$(BIN)/python -m bench.blind fuzz $(ARGS)

# The MQTT suite on brokers that others wrote: make mqtt-brokers [ARGS='mosquitto aedes']
mqtt-brokers: .venv/base build/mqtt-brokers/installed
	@sh .ci/system-packages
	$(BIN)/python -m bench.mqtt_brokers $(ARGS)

# amqtt gets an environment of its own, so that it cannot change the versions of our libraries.
build/mqtt-brokers/installed:
	$(PYTHON) -m venv $(@D)/venv
	$(@D)/venv/bin/pip install --quiet --disable-pip-version-check amqtt==0.12.1
	npm install --silent --prefix $(@D) aedes@1.2.0
	@touch $@

# Our fuzzers on our own code, outside CI. Each run takes SECONDS.
SECONDS ?= 600

fuzz: .venv/base
	$(BIN)/tbus-fuzz --spawn '$(BIN)/tbus-broker --port {port}' --seconds $(SECONDS) --out build/fuzz

# make fuzz-parsers [PROTOCOLS=yours.py] chooses the C++ codecs.
fuzz-parsers: PROTOCOLS ?= tbus mqtt tests/generators/cpp/linux.py
fuzz-parsers: .venv/dev
	@$(PIP_INSTALL) atheris
	$(BIN)/python -m tests.fuzz.coverage_guided.python_parsers codec -max_total_time=$(SECONDS)
	$(BIN)/python -m tests.fuzz.coverage_guided.python_parsers broker -max_total_time=$(SECONDS)
	$(BIN)/python -m tests.fuzz.coverage_guided.sanitized \
		tests.fuzz.coverage_guided.python_parsers scanner -max_total_time=$(SECONDS)
	for each in $(PROTOCOLS); do \
		$(BIN)/python -m tests.fuzz.coverage_guided.cpp_codec $$each -max_total_time=$(SECONDS) || exit; \
	done

# make bench ARGS='--only churn requests' measures only those, and leaves the site's plots alone.
bench: .venv/dev
	@sh .ci/system-packages
	@$(PIP_INSTALL) --editable '.[bench]'
	$(BIN)/python -m bench.broker $(if $(findstring --only,$(ARGS)),,--plots) $(ARGS)

soak: .venv/dev
	$(BIN)/python -m bench.broker.soak $(ARGS)

analysis-bench: .venv/dev
	$(BIN)/python -m bench.analysis $(ARGS)

fuzz-bench: .venv/dev
	$(BIN)/python -m bench.fuzzing faults
	$(BIN)/python -m bench.fuzzing legal

lint: .venv/dev build/typing/tbus lint-web
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/typing $(BIN)/mypy --strict -p tbus -p pytest_tbus
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache --no-logo

# The status page's HTML, CSS and JavaScript. Without Biome they go unchecked, unless CI=true.
lint-web: export PATH := $(CURDIR)/build/biome/bin:$(PATH)
lint-web: build/biome
	@if command -v biome >/dev/null; then biome lint --error-on-warnings; else \
		echo "The status page was not linted: install Biome, or micromamba." >&2; [ "$$CI" != true ]; fi

build/biome:
	@if ! command -v biome >/dev/null && command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'biome=2.4'; fi

# The wire module is rendered at import; type checkers read this copy of its declarations.
stubs: .venv/base
	$(BIN)/python -c 'from tbus.codec import compiler; \
		from tbus.spec.protocols.tbus.protocol import tbus; \
		open("codec/wire.pyi", "w", encoding="utf-8").write(compiler.stub_source(tbus()))'
	$(BIN)/python -c 'from tbus.codec import compiler; \
		from tbus.spec.protocols.direct.protocol import default; \
		open("codec/direct.pyi", "w", encoding="utf-8").write(compiler.stub_source(default()))'

system-packages:
	@sh .ci/system-packages $(PROGRAMS)

# Debian has no actionlint. Without it, one test is skipped, unless CI=true.
build/tools:
	@if ! command -v actionlint >/dev/null && command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge actionlint; fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"TBus needs Python 3.11 or later: name one with make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv

.venv/base: pyproject.toml $(SPEEDUPS) | $(BIN)/pip
	@echo "Installing into .venv ..." >&2
	@$(PIP_INSTALL) --editable .
	@touch $@

.venv/site: pyproject.toml $(SPEEDUPS) | $(BIN)/pip
	@echo "Installing into .venv, with MkDocs ..." >&2
	@$(PIP_INSTALL) --editable '.[site]'
	@touch $@ .venv/base

# uv saves a minute, but does not read pip's settings, so pip takes over where it fails.
.venv/dev: export DIST_EXTRA_CONFIG := $(CURDIR)/.ci/setuptools.cfg
.venv/dev: pyproject.toml $(SPEEDUPS) | $(BIN)/pip
	@echo "Installing into .venv, with the development tools ..." >&2
	@$(PIP_INSTALL) uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]' \
		|| $(PIP_INSTALL) --no-compile --editable '.[dev]'
	@touch $@ .venv/base .venv/site

.venv/cluster-tests: .venv/dev
	@$(PIP_INSTALL) --editable '.[cluster-tests]'
	@touch $@

# TORCH names a build to install first, such as one without CUDA, which is gigabytes smaller.
TORCH ?= torch==2.13.0

.venv/vision: .venv/dev
	@$(PIP_INSTALL) '$(TORCH)'
	@$(PIP_INSTALL) --editable '.[vision]'
	@touch $@

# mypy and import-linter need the folders under their installed names.
build/typing/tbus: Makefile
	@rm -rf $@ && mkdir -p $@
	@for package in $(PACKAGES); do ln -s ../../../$$package $@/$$package; done

clean:
	rm -rf .venv build dist *.egg-info

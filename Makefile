PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(sort $(shell find engine kernels streams -name '*.py'))
# A strict editable install links each file, so it is redone when the list of files changes.
INSTALLED := build/installed-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: install demo test test-slow test-cpus test-ray test-installs lint bench bench-full chart papers clean

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/python
	rm -f build/installed-*
	$(BIN)/pip install --quiet --editable '.[test]' --config-settings editable_mode=strict
	touch $@

.venv/extra-%: pyproject.toml | $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[$*]' --config-settings editable_mode=strict
	touch $@

demo: install
	$(BIN)/python -c 'from sklearn.datasets import load_iris; print(load_iris(as_frame=True).frame.to_csv(index=False), end="")' \
		| $(BIN)/evermeans fit -k 3 --ignore target

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not slow"

test-slow: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m slow

test-cpus: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 tests/cpus

test-ray: install .venv/extra-test-ray
	$(BIN)/pytest tests/distributed

test-installs: install
	.ci/test-installs

lint: install .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# superkmeans has no build for a later Python than this.
build/superkmeans/installed:
	micromamba create --quiet --yes --prefix ./$(@D) --override-channels --channel conda-forge python=3.13 pip
	$(@D)/bin/python -m pip install --quiet superkmeans
	touch $@

bench-full: .venv/extra-bench-cluster
bench bench-full: install .venv/extra-bench build/superkmeans/installed
	$(BIN)/python -m bench $(if $(findstring full,$@),--full) $(if $(DATA),--data $(DATA)) \
		$(if $(EMBEDDINGS),--embeddings $(EMBEDDINGS)) $(if $(AVX2),--avx2) $(ONLY)

chart: install .venv/extra-bench
	$(BIN)/python -m bench.chart docs/benchmarks.md docs/speed.svg

papers: install .venv/extra-bench
	$(if $(DATA),,$(error Give DATA=folder, as docs/papers.md describes))
	mkdir -p build/papers
	$(BIN)/python -m bench.papers $(DATA) build/papers >build/papers/tables.md
	cat build/papers/tables.md

clean:
	rm -rf .venv build *.egg-info

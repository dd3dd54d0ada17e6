PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OQC := $(BIN)/oqc
INSTALLED := $(VENV)/.installed

.DEFAULT_GOAL := help
.PHONY: help install demo test test-slow lint format tables figures report bench paper reproduce

help:  ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED)  ## Set up .venv with the tested versions; every other target does this when needed

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' \
		|| { echo "oqc needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install  ## Train three variants on digits, with no download, and report on them
	$(OQC) sweep demo output_dir=runs/demo
	$(OQC) report runs/demo
	$(OQC) tables runs/demo

test: install  ## Run the tests
	$(BIN)/pytest -n 2 -m 'not slow'

test-slow: install  ## Run the tests that start processes, compile, install the wheel or run the notebooks
	$(BIN)/pytest -n 2 -m slow

lint: install  ## Check style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install  ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

tables: install  ## The paper's tables, then those of your own runs under runs/
	$(OQC) tables results/runs --out results/tables --brief --yours runs

figures: install  ## Figures of the committed records, then of your own under runs/
	$(OQC) figures results/runs --out results/figures --brief
	@if find -L runs -name result.json -not -path '*/.*' 2>/dev/null | grep -q .; then $(OQC) figures runs; fi

report: install  ## Rewrite results/, the README's figures and the results notebook from the committed records
	$(OQC) report results/runs --out results --brief
	$(BIN)/python scripts/readme.py
	$(BIN)/python scripts/notebooks.py results

bench: install  ## Measure speed and memory beside timm; ARGS="model=small" changes what is measured
	$(OQC) bench $(ARGS)

paper: install  ## Train the five cells of the paper's table at its own size, 15 runs, and print it; needs a GPU
	$(OQC) sweep cifar100 --rows afbo,oqc_full,oqc_lr seed=0,1,2 $(ARGS)
	$(OQC) sweep tinyimagenet --rows afbo,oqc_dynamic seed=0,1,2 $(ARGS)
	$(MAKE) tables

reproduce: install  ## Run the six studies at the paper's size; needs a GPU
	$(OQC) sweep cifar100_stock,tinyimagenet_stock,cifar100,tinyimagenet,ablations,rank_sweep $(ARGS)
	$(OQC) report runs

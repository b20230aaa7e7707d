# Every target does its own set-up. PROFILE is smoke, default or full; TORCH is default or cpu.
PYTHON ?= python3
PROFILE ?= default
TORCH ?= default
MINUTES ?= 5
BIN := $(CURDIR)/.venv/bin
ENV := .venv/.installed
LAB := .venv/.installed-lab
export PATH := $(BIN):$(PATH)

# Other profiles run in a folder of their own, so the published results stay as they are.
PLACE := $(if $(filter default,$(PROFILE)),.,build/$(PROFILE))
RENDER := "$(BIN)/jupyter-book" build $(PLACE)/book --all --warningiserror --keep-going --quiet
STAGES := "$(BIN)/python" -m calibthesis.pipeline.stages
INSTALL := "$(BIN)/pip" install --quiet -c constraints.txt \
	$(if $(filter cpu,$(TORCH)),--extra-index-url https://download.pytorch.org/whl/cpu)
CHAPTER = $(if $(wildcard notebooks/$(NAME).py),$(NAME),$(error NAME must be one of: $(basename $(notdir $(wildcard notebooks/*.py)))))

.PHONY: book html status reproduce chapter verify spotcheck lab pdf smoke test browser lint wheel bench stages env

book: $(ENV)  ## Run what is out of date, and render the book
ifneq ($(PROFILE),default)
	"$(BIN)/python" -m calibthesis.pipeline.workspace $(PROFILE)
endif
	$(if $(REPRO),,@cd $(PLACE) && $(STAGES) status)
	cd $(PLACE) && "$(BIN)/dvc" repro --keep-going $(REPRO)
	$(RENDER)

html: $(ENV)  ## Render the published results, and run nothing
	$(RENDER)

status: $(ENV)  ## Say which chapters are out of date
	@$(STAGES) status

reproduce:  ## Recompute every chapter from nothing
	CALIBTHESIS_FRESH=1 $(MAKE) book REPRO=--force

chapter:  ## Recompute one chapter from nothing
	CALIBTHESIS_FRESH=1 $(MAKE) book REPRO="--force $(CHAPTER)"

verify: $(ENV)  ## Recompute every chapter, or NAME, under build/verify, and compare
	"$(BIN)/python" -m calibthesis.pipeline.verify $(NAME)

spotcheck: $(ENV)  ## Recompute a random sample of NAME's published rows, for about MINUTES
	"$(BIN)/python" -m calibthesis.pipeline.spotcheck $(CHAPTER) $(MINUTES)

lab: $(LAB)  ## Open your own copy of NAME in JupyterLab
	"$(BIN)/python" -m calibthesis.pipeline.lab $(CHAPTER)

pdf: html  ## Print the book with Chromium
	"$(BIN)/jupyter-book" build $(PLACE)/book --builder singlehtml --quiet
	"$(BIN)/python" -m calibthesis.pipeline.browser \
		$(PLACE)/book/_build/singlehtml/index.html $(PLACE)/book/_build/calibthesis.pdf

smoke:  ## The whole pipeline in miniature, under build/smoke
	rm -rf build/smoke
	$(MAKE) reproduce PROFILE=smoke

# One thread each, or OpenMP's and BLAS's pools spin while they wait for the other process's core.
test: $(ENV)
	OMP_NUM_THREADS=1 "$(BIN)/pytest" -q --numprocesses 2 --dist worksteal

browser: html $(LAB)  ## Read every page of the book in Chromium, and run a chapter in JupyterLab
	"$(BIN)/pytest" -q tests/book/test_browser.py

lint: $(ENV)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

wheel: $(ENV)  ## Build the package, and try it outside the checkout
	.ci/wheel

bench: $(ENV)  ## Run every benchmark, or NAME alone. Keep the machine otherwise idle.
	$(INSTALL) -e ".[bench]"
	set -e; for script in benchmarks/$(or $(NAME),[a-z]*).py; do "$(BIN)/python" $$script; done
	"$(BIN)/dvc" commit --force benchmarks

stages: $(ENV)  ## Rewrite dvc.yaml after adding a chapter or changing its data
	$(STAGES) describe

env: $(ENV)

# Not as the extra `lab`, which would reinstall the package under any job that is using it.
$(LAB): $(ENV)
	$(INSTALL) jupyterlab
	touch $@

SUPPORTED := import sys; v = sys.version_info[:3]; sys.exit(None if (3, 11, 2) <= v < (3, 15) else \
	"calibthesis needs Python 3.11.2 to 3.14, not %d.%d.%d; name one, as in: make PYTHON=python3.12" % v)

# An installation that never finished is cleared, so that another Python can be tried.
$(ENV): pyproject.toml constraints.txt
	$(if $(filter default cpu,$(TORCH)),,$(error TORCH must be default or cpu))
ifeq ($(wildcard $(ENV)),)
	@PATH="$${PATH#"$(BIN):"}" && $(PYTHON) -c '$(SUPPORTED)' && $(PYTHON) -m venv --clear .venv
ifeq ($(TORCH) $(shell uname),default Linux)
	@echo "On Linux torch comes with several GB of CUDA. For the small CPU build, add TORCH=cpu."
endif
endif
	$(INSTALL) -e ".[book,cluster,dev,dpo,language]"
	touch $@

ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")
# conda has no `create --file` for YAML, and micromamba no `env create` in older versions.
CREATE := $(if $(findstring micromamba,$(CONDA)),create,env create)

.PHONY: demo test lint env

demo: env
	"$(BIN)/sgg-d2" demo

test: env
	"$(BIN)/python" -m pytest

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

env: .conda/.installed

.conda/.created: environment.yml
	@test -n "$(CONDA)" || { echo "The environment needs micromamba, mamba or conda, and none was found."; \
	  echo "Get one at https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; exit 2; }
	if test -d .conda/conda-meta; \
	then "$(CONDA)" env update --quiet $(if $(findstring mamba,$(notdir $(CONDA))),--yes) --prefix "$(ENV)" --file environment.yml; \
	else "$(CONDA)" $(CREATE) --quiet --yes --prefix "$(ENV)" --file environment.yml; fi
	touch $@

.conda/.installed: .conda/.created setup.py
	"$(BIN)/python" -m pip install --quiet --no-build-isolation --editable .
	touch $@

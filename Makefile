ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")
# conda has no `create --file` for YAML, and micromamba no `env create` in older versions.
CREATE := $(if $(findstring micromamba,$(CONDA)),create,env create)
# On Linux, conda-forge's Firefox does not declare the libraries that it loads.
BROWSER_PACKAGES := firefox geckodriver $(if $(filter Linux,$(shell uname -s)),gtk3 alsa-lib dbus)

.PHONY: demo test lint env browser

demo: env
	"$(BIN)/sgg-d2" demo

test: env browser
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
	"$(BIN)/python" -m pip install --quiet --no-build-isolation --editable ".[video]"
	touch $@

browser: .conda/browser/.installed

# Only the report's test needs these. In a prefix of its own, Firefox constrains no other package.
.conda/browser/.installed: | .conda/.installed
	rm -rf .conda/browser
	"$(CONDA)" create --quiet --yes --prefix "$(ENV)/browser" --override-channels --channel conda-forge $(BROWSER_PACKAGES)
	"$(BIN)/python" -m pip install --quiet selenium
	touch $@

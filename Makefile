CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PREFIX := $(CURDIR)/.conda
BIN := .conda/bin
READY := .conda/ready
# For the tracking recipe. With their dependencies, pip would put a second OpenCV over conda's.
TRACKING := supervision==0.34.4 trackers==2.6.1 pydeprecate==0.16.0

.PHONY: env demo test lint
env: $(READY)

demo: $(READY)
	$(BIN)/eigencontour demo

# The tests' networks are too small to share out, so each core takes test files of its own.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): environment.yml setup.py
	$(if $(CONDA),,$(error install micromamba (https://mamba.readthedocs.io), mamba or conda, then run make again))
	rm -rf .conda
	"$(CONDA)" env create --yes --quiet --prefix "$(PREFIX)" --file environment.yml
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m pip install --quiet --no-deps $(TRACKING)
	touch $@

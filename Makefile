CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PREFIX := $(CURDIR)/.conda
BIN := .conda/bin
READY := .conda/ready
COMPILED := .conda/compiled
# detectron2 has no build for the newest Pythons, so what needs no torch is tested in a plain install of its own.
PLAIN := .conda-plain
PLAIN_TESTS := $(addprefix tests/,io metrics grouping study viz inference)
# For the tracking recipe. With their dependencies, pip would put a second OpenCV over conda's.
TRACKING := supervision==0.34.4 trackers==2.6.1 pydeprecate==0.16.0
# A test runs exported models on it. Its one further dependency is a telemetry client.
OPENVINO := openvino==2026.5.1

.PHONY: env demo test lint
env: $(COMPILED)

demo: $(COMPILED)
	$(BIN)/eigencontour demo

# The tests' networks are too small to share out, so each core takes test files of its own.
PYTEST := -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
test: $(READY)
	$(MAKE) --jobs 2 $(COMPILED) $(PLAIN)/ready
	OMP_NUM_THREADS=1 $(PLAIN)/bin/python $(PYTEST) $(PLAIN_TESTS)
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(addprefix --ignore=,$(PLAIN_TESTS))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): environment.yml setup.py
	$(if $(CONDA),,$(error install micromamba (https://mamba.readthedocs.io), mamba or conda, then run make again))
	rm -rf .conda
	"$(CONDA)" env create --yes --quiet --prefix "$(PREFIX)" --file environment.yml
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m pip install --quiet --no-deps $(TRACKING) $(OPENVINO)
	touch $@

$(COMPILED): $(READY)
	$(BIN)/eigencontour compile
	touch $@

$(PLAIN)/ready: .python-version setup.py | $(READY)
	rm -rf $(PLAIN)
	"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/$(PLAIN)" --override-channels --channel conda-forge \
		python=$(shell cat .python-version) pip
	$(PLAIN)/bin/python -m pip install --quiet --editable '.[gis,imagej,onnx]' hypothesis pytest pytest-xdist scikit-image
	touch $@

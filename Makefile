PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed file is slow, so Python compiles those that it imports.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-3.12 coverage test-slow test-page test-lowest test-cuda test-tpu test-beam lint docs

install: .venv/installed

demo: install
	$(BIN)/python train.py --config=configs/demo.py --workdir=runs/demo --data_dir=runs/datasets
	$(BIN)/python eval.py --checkpoint=runs/demo --dataset=scenes --data_dir=runs/datasets \
		--output=runs/demo/scores.json --picture=runs/demo/retrieval.png

# The pages, and the source that they link to. Zensical gets a copy of them, because it hangs
# on a folder that holds its own environment.
MANUAL := *.md LICENSE benchmarks colab configs data docs examples tests/stored/surface.txt vlmo_jax

# Zensical checks the links to pages, headings and pictures, and the test those to source files.
# `python -m` lets it import docs/mathml.py.
docs: .venv/installed-docs
	rm -rf build/manual && mkdir -p build/manual
	tar --exclude=__pycache__ -cf - $(MANUAL) | tar -xf - -C build/manual
	$(BIN)/python -m zensical build --clean --strict
	$(BIN)/pytest --quiet tests/docs/test_pages.py::test_links_resolve

test: lint
	$(PYTEST) -m 'not slow'

# Python 3.12 resolves a newer JAX than 3.11 does. The comparisons with transformers skip here.
test-3.12: .venv-3.12/installed
	$(subst .venv,.venv-3.12,$(PYTEST)) -m 'not slow'

coverage: .venv/installed-test
	$(PYTEST) -m 'not slow' --cov

test-slow: .venv/installed-slow
	$(PYTEST) -m 'slow and not browser'

# These drive the Chromium on PATH, or the browser that CHROMIUM names, and fail without one.
test-page: .venv/installed-test
	$(INSTALL) --editable '.[test-page]'
	$(BIN)/pytest tests/search -m browser

# Trains, scores, exports and serves on the lowest version of each dependency that we allow.
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest tests/commands/test_lowest.py tests/search/test_routes.py

# XLA's GPU compiler needs no card, but 4.5 GB of CUDA libraries, so it gets its own environment.
test-cuda: .venv-cuda/installed
	.venv-cuda/bin/pytest tests/cuda

# libtpu is large, and asks a cloud where it is. It gets its own environment, and no network.
test-tpu: .venv-tpu/installed
	unshare --map-root-user --net .venv-tpu/bin/pytest tests/training/test_plan.py -k tpu_compiler
	unshare --map-root-user --net .venv-tpu/bin/python benchmarks/plans.py

# Beam needs an older protobuf and pyarrow than constraints.txt has.
test-beam: .venv-beam/installed
	.venv-beam/bin/pytest tests/data/test_beam.py

.venv/installed-slow: .venv/installed-test
	$(INSTALL) --editable '.[test-slow,onnx]'
	$(INSTALL) --no-deps jax2onnx==0.17.1
	touch $@

.venv/installed-docs: .venv/installed
	$(INSTALL) --editable '.[docs]'
	touch $@

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution=lowest-direct \
		--editable '.[web]' 'pytest>=8'
	touch $@

.venv-3.12/installed: pyproject.toml constraints.txt
	python3.12 -m venv .venv-3.12
	$(subst .venv,.venv-3.12,$(INSTALL)) --editable '.[test,ocr,web]'
	touch $@

.venv-cuda/installed: EXTRA = cuda13
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile --editable '.[$(or $(EXTRA),$*)]' pytest
	touch $@

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# Only the comparisons with transformers need torch. They skip where it cannot be installed.
.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[test,ocr,web,parity]' || { \
		echo "Trying again without torch: the comparisons with transformers will skip."; \
		$(INSTALL) --editable '.[test,ocr,web]'; }
	touch $@ .venv/installed

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint

install: .venv/installed

demo: install
	$(BIN)/python train.py --config=configs/demo.py --workdir=runs/demo --data_dir=runs/datasets
	$(BIN)/python eval.py --checkpoint=runs/demo --dataset=scenes --data_dir=runs/datasets \
		--output=runs/demo/scores.json --picture=runs/demo/retrieval.png

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# Only the comparisons with transformers need torch. They skip where it cannot be installed.
.venv/installed-test: .venv/installed
	$(INSTALL) --editable '.[test,ocr]'
	$(INSTALL) --editable '.[parity]' || echo "Without torch, the comparisons with transformers will skip."
	touch $@

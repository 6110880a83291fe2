PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
TREE := build/tree

.PHONY: demo test lint bench

demo: $(VENV)/.demo
	$(BIN)/orbitalc compile examples/eegnet.onnx --prune 0.25 --data sim --target jetson-fp16
	$(BIN)/orbitalc compile examples/eegnet.onnx --prune 0.25 --data sim --target cpu
	$(BIN)/orbitalc bench build/eegnet-cpu

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --dist loadgroup

# mypy and import-linter cannot follow setup.cfg's package_dir, so they get the installed layout.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE) && mkdir -p $(TREE)
	cp -R orbitalc $(TREE) && cp -R passes targets $(TREE)/orbitalc
	cd $(TREE) && "$(abspath $(BIN))/mypy" --config-file ../../pyproject.toml --cache-dir ../mypy -p orbitalc
	cd $(TREE) && "$(abspath $(BIN))/lint-imports" --no-cache ../../pyproject.toml

bench: $(VENV)/.dev
	$(INSTALL) ".[bench]"
	$(BIN)/python -m benchmarks.eegnet
	$(BIN)/python -m benchmarks.zoo
	$(BIN)/python -m benchmarks.corners
	$(BIN)/python -m benchmarks.training_speed
	$(BIN)/python -m benchmarks.training_trades_speed
	$(BIN)/python -m benchmarks.attacks
	$(BIN)/python -m benchmarks.splr

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) ".[train]"
	touch $@

# torchattacks asks for a version of requests that moabb refuses, and does not need it here.
$(VENV)/.dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) ".[train,eeg,study,cuda,fpga,dev]"
	$(BIN)/python -m pip install --quiet --no-deps torchattacks==3.5.1
	touch $@

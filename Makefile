PYTHON ?= python3
PYTHON39 ?= python3.9
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-all test-fast test-parakeet lint peers parity gpu-kit gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/asr demo runs/demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint test-all

test-all: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-fast: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 -m "not slow"

test-parakeet: install
	PARAKEET_CASES="$(or $(CORPORA_IN),$(error give CORPORA_IN=FOLDER, with AN4 and LibriSpeech in it))" \
		$(BIN)/python -m pytest -m parakeet parity/test_parakeet_*.py

# The toolkits that we compare against, apart from .venv: NeMo and fast-rnnt on our torch, and k2 on the one it pins.
peers: .peers/.installed .peers/k2/.installed

.peers/.installed: scripts/install_peers.py
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install torch torchaudio "nemo-toolkit[asr]==3.0.0" av jiwer ninja onnxruntime openvino pytest sherpa-onnx
	.peers/bin/python -m pip install --no-deps --editable .
	PATH="$(CURDIR)/.peers/bin:$$PATH" .peers/bin/python scripts/install_peers.py
	touch $@

.peers/k2/.installed:
	$(PYTHON39) -m venv .peers/k2
	.peers/k2/bin/python -m pip install k2==1.23.4 "numpy<2"
	touch $@

parity: peers
	.peers/bin/python -m pytest parity

# docs/gpu.md describes these two. gpu-check runs on any Python that has torch; the kit brings what else it lacks.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
OUT ?= results/gpu
STAGES ?= abcd
CORPORA = $(if $(AN4),--an4 "$(AN4)") $(if $(LIBRISPEECH),--librispeech "$(LIBRISPEECH)")

gpu-kit: install
	$(BIN)/python scripts/gpu_kit.py gpu-kit $(CORPORA) $(KIT_OPTIONS)

gpu-check:
	$(GPU_PYTHON) scripts/gpu_check.py "$(OUT)" --stages $(STAGES) $(CORPORA)

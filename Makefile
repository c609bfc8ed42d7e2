PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
WHEELS ?= wheels
WHEELS_PYTHON ?= 3.12
WHEELS_MACHINE ?= x86_64
REPORT ?= build/gpu-check.json

.PHONY: run test install lint benchmark frameworks wheels gpu-check

run: install
	@exec $(BIN)/ridgetune serve --demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(SLOW),,-m "not slow")

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The README's figures. It takes a few hours, on a machine that does nothing else.
benchmark: install
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt --editable '.[benchmarks,opencl,peers,tvm]'
	@missed=0; for each in 'search.py --parts cold left-out peers warm' clock.py tuning.py overhead.py startup.py \
		verdict.py compare.py scheduler.py layouts.py faults.py; do \
		echo "== $$each"; $(BIN)/python benchmarks/$$each || missed=1; done; exit $$missed

install: $(INSTALLED)

# What a GPU host lacks if it has torch, Triton, numpy, scipy and the NVIDIA packages that come with torch.
wheels:
	rm -f $(WHEELS)/*.whl
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: --dest $(WHEELS) \
		--python-version $(WHEELS_PYTHON) \
		--platform manylinux_2_28_$(WHEELS_MACHINE) --platform manylinux2014_$(WHEELS_MACHINE) \
		$$(sed -e '/^# Test tools/,$$d' -e '/^#/d' -e '/^numpy=/d' -e '/^scipy=/d' requirements.txt) \
		ml_dtypes nvidia-ml-py 'nvidia-cuda-cccl==13.0.*' 'nvidia-cuda-crt==13.0.*'
	@du -sh $(WHEELS)

# With wheels it installs them under build/, and leaves the host's Python as it is. Without, it uses .venv.
ifneq ($(wildcard $(WHEELS)/*.whl),)
gpu-check:
	@rm -rf build/gpu-check
	@$(PYTHON) -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-index --no-deps --no-compile \
		--target build/gpu-check $(WHEELS)/*.whl >&2
	@PYTHONPATH="$(CURDIR):$(CURDIR)/build/gpu-check$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(PYTHON) -m benchmarks.gpu_check --report $(REPORT) $(STEPS)
else
gpu-check: install
	@mkdir -p build
	@$(BIN)/python -m benchmarks.gpu_check --report $(REPORT) $(STEPS)
endif

frameworks: .venv/frameworks

# Megatron's wheel is built for Python 3.12 alone. The parts that the tests use also run on 3.11.
.venv/frameworks: tests/frameworks.txt | $(INSTALLED)
	rm -rf $@
	DS_BUILD_OPS=0 $(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps --target $@ \
		$$(grep -v -e '^#' -e '^megatron' $<)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps --target $@ \
		--python-version 3.12 --ignore-requires-python $$(grep '^megatron' $<) || { rm -rf $@; false; }

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Ridgetune needs Python 3.11 or newer. Name one with: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt --editable .
	@$(BIN)/python -m compileall -q agents dashboard ridgetune tuner
	@touch $@

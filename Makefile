# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

# Each test worker has a core, and threads of its own would only fight over it.
PYTEST := pytest -q -n auto --maxprocesses 4 --dist worksteal

# These pin NumPy 1 and pandas 2, but run on later ones.
PINNED_PEERS := puncc==0.9.3 statsforecast==2.1.1

# Installing builds the kernel.
BUILD := pyproject.toml setup.py $(wildcard conformal/_kernels/c/*)

.PHONY: demo test test-all sanitize lint docs floors bench clean

demo: .venv-demo/ready
	@.venv-demo/bin/python calibrators/demo.py

test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# Also the slowest cases, which tests/conftest.py lists, and more examples for each property.
test-all: .venv/ready
	CONFORMAL_TEST_ALL=1 OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# The kernel's tests, on a copy that is built with GCC's address and undefined-behaviour checks.
SANITIZE := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
sanitize: .venv/ready
	rm -rf build
	CFLAGS="$(SANITIZE)" $(BIN)/pip install -q --no-deps --target build/sanitized .
	cp -r tests build/sanitized
	cd build/sanitized && PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=.:tests \
		LD_PRELOAD=$$(gcc -print-file-name=libasan.so) \
		../../$(BIN)/python -m pytest -q -s -c /dev/null tests/kernels
	rm -rf build

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/ready
	$(BIN)/mkdocs build --strict

floors: .venv-floors/ready
	OMP_NUM_THREADS=1 .venv-floors/bin/$(PYTEST)
	.venv-floors/bin/mkdocs build --strict

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/speed.py
	.venv-bench/bin/python benchmarks/kernel.py

clean:
	rm -rf .venv .venv-demo .venv-floors .venv-bench site dist build conformal/_kernels/_native.*

.venv-demo/ready: $(BUILD)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ".[sklearn]"
	touch $@

.venv/ready: $(BUILD)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]" torch==2.13.0
	$(BIN)/pip install -q --no-deps $(PINNED_PEERS)
	touch $@

# The lowest version that pyproject.toml allows of each dependency, and of each extra but dev.
# That pandas cannot read the time zones of a later dateutil.
.venv-floors/ready: $(BUILD)
	$(PYTHON) -m venv .venv-floors
	sed -n '/^dependencies/,/^docs/p' pyproject.toml | sed 's/\[[a-z,]*\]>/>/' \
		| grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > .venv-floors/floors.txt
	echo "python-dateutil<3" >> .venv-floors/floors.txt
	.venv-floors/bin/pip install -q -e ".[dev,torch]" -c .venv-floors/floors.txt
	.venv-floors/bin/pip install -q --no-deps $(PINNED_PEERS)
	touch $@

# TorchCP's scores need none of its other packages.
.venv-bench/ready: $(BUILD) benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[sklearn,plots,dask]" -r benchmarks/requirements.txt
	.venv-bench/bin/pip install -q --no-deps puncc==0.9.3 torchcp==1.2.1
	touch $@

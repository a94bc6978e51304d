# Every target sets up what it needs first: system packages, then a virtual environment in .venv.

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# With one name for the compiler, the builds of CMake and of pip share their objects.
export CXX
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
# With relative paths, so do the builds of a source distribution or a clone in another folder.
export CCACHE_BASEDIR ?= /
# ccache keeps what uses a precompiled header only with these.
export CCACHE_SLOPPINESS ?= pch_defines,time_macros
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

.PHONY: help run install test test-cpp test-python test-models bench bench-gpu lint lint-changed format clean
.PHONY: wheel test-wheel test-clients web test-cross test-sanitize test-asan test-tsan build-asan fuzz
.NOTPARALLEL:

help:
	@echo "make run          build, and rank some sentences with a real model"
	@echo "make test         build, and run the C++ and Python tests"
	@echo "make test-models  check real models, other packages on Tenon, and the pip installs (large downloads)"
	@echo "make test-clients run ONNX Runtime's Java, Node.js, Rust and Go bindings on Tenon"
	@echo "make wheel        build a self-contained wheel and the source distribution into dist/"
	@echo "make test-wheel   build those, and run the wheel in a clean environment"
	@echo "make test-sanitize run the C++ tests, and replay the fuzzers' seeds, under the sanitizers"
	@echo "make fuzz         fuzz each reader, and loading and running, for ten minutes"
	@echo "make web          build the npm package into dist/"
	@echo "make test-cross   build and test for other platforms, under emulation; choose some in TARGET"
	@echo "make bench        time Tenon against ONNX Runtime and OpenVINO; pass options in ARGS"
	@echo "make bench-gpu    time whole models on the GPU against torch.compile"
	@echo "make lint         formatting, clang-tidy, ruff, mypy, the includes and the workflow; make format fixes what it can"

install:
	@scripts/setup.sh build
	@test -d build/python || echo "The first build takes several minutes, and prints nothing."
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --config-settings build-dir=build/python .

run: install
	@scripts/setup.sh example
	$(BIN)/python examples/rank_sentences.py

test: test-cpp test-python

test-cpp:
	@scripts/setup.sh build test
	cmake --preset test --log-level=NOTICE
	cmake --build --preset test
	TENON_REQUIRE_NVRTC=1 TENON_CUDA_LIBRARY_PATH="$$(echo $(CURDIR)/.venv/lib/*/site-packages/nvidia/cu13/lib)" \
	  ctest --preset test --parallel $(CMAKE_BUILD_PARALLEL_LEVEL)
	scripts/test_old_nvrtc.sh

# These measure time and memory, so nothing runs beside them.
TIMED_TESTS := tests/python/serving

test-python: install
	@scripts/setup.sh example test
	$(BIN)/python scripts/fetch_pytorch_cases.py
	$(BIN)/python scripts/fetch_onnxruntime.py >/dev/null
	TENON_REQUIRE_ALL_CASES=1 $(BIN)/pytest --quiet --numprocesses auto --ignore $(TIMED_TESTS)
	$(BIN)/pytest --quiet $(TIMED_TESTS)

test-models: install
	@scripts/setup.sh example test models classical wheel
	$(BIN)/pytest --quiet --capture=no -m models

test-clients: install
	@scripts/setup.sh example test
	$(BIN)/pytest --quiet -m bindings tests/python/clients

wheel:
	@scripts/setup.sh build wheel
	$(BIN)/python scripts/build_wheel.py

test-wheel: install
	@scripts/setup.sh example test wheel
	$(BIN)/pytest --quiet -m models -k test_the_wheel tests/python/packages

test-sanitize: test-asan test-tsan

build-asan: install
	@scripts/setup.sh example test sanitize
	cmake --preset asan --log-level=NOTICE
	cmake --build --preset asan

test-asan: build-asan
	ctest --preset asan
	scripts/fuzz.sh 0

test-tsan:
	@scripts/setup.sh build sanitize
	cmake --preset tsan --log-level=NOTICE
	cmake --build --preset tsan
	ctest --preset tsan

fuzz: build-asan
	scripts/fuzz.sh $(or $(ARGS),600)

TARGETS := aarch64 x86-64 windows web ppc64le
CHOSEN := $(or $(TARGET),$(TARGETS))
WITH_EMSCRIPTEN := scripts/with_emscripten.sh

web:
	@scripts/setup.sh build web
	$(WITH_EMSCRIPTEN) cmake -B build/cross/web -G Ninja --toolchain $(CURDIR)/cmake/toolchains/web.cmake \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=
	$(WITH_EMSCRIPTEN) cmake --build build/cross/web --target tenon_web
	mkdir -p dist
	npm pack --offline --no-update-notifier --pack-destination dist ./build/cross/web/package

test-cross: install
	$(if $(filter-out $(TARGETS),$(CHOSEN)),$(error TARGET must be among: $(TARGETS)))
	@scripts/setup.sh example test $(CHOSEN) $(if $(filter web,$(CHOSEN)),browser models)
	$(if $(filter windows,$(CHOSEN)),$(BIN)/python scripts/fetch_onnxruntime.py >/dev/null)
	TARGET="$(CHOSEN)" $(if $(filter web,$(CHOSEN)),$(WITH_EMSCRIPTEN)) $(BIN)/pytest --quiet --capture=no tests/cross

bench: install
	@scripts/setup.sh example test models classical bench
	@$(BIN)/pip install --quiet --upgrade onnxruntime openvino
	$(BIN)/python -m bench.cpu.inference $(ARGS)

bench-gpu: install
	@scripts/setup.sh example test models
	$(BIN)/python -m bench.gpu.inference $(ARGS)

lint:
	@scripts/setup.sh build example test lint
	scripts/lint.sh

lint-changed:
	@scripts/setup.sh build example test lint
	scripts/lint.sh --changed

format:
	@scripts/setup.sh lint
	scripts/lint.sh --format

clean:
	rm -rf build

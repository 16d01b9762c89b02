# Each target installs what it needs, into .venv and .tools.
# make 3.81, which macOS has, knows no .SHELLFLAGS.
SHELL := bash -o pipefail
PYTHON ?= python3
BIN := .venv/bin
LOWEST := .tools/lowest/bin
COMPILED := $(shell find transforms -name '*.pyx' -o -name '*.pxd' -o -name '*.h') setup.py
PACKAGED := $(COMPILED) $(shell find transforms beam_pipelines -name '*.py' -o -name '*.json' -o -name '*.yaml') pyproject.toml
BEAM_VERSION := 2.79.0
QUICK_GO_BUILD := -gcflags='all=-N -l -dwarf=false' -ldflags=-w
export FLINK_VERSION ?= 2.1
FLINK := .tools/flink-$(FLINK_VERSION) .tools/job-server-$(FLINK_VERSION)/job-server.jar
IN_PRIVATE_NETWORK := $(BIN)/python -m tests.cluster.rig.network
CONDA ?= $(firstword $(foreach it,micromamba mamba conda,$(shell command -v $(it))))
CLANG ?= clang++
FUZZ_SECONDS ?= 600
FUZZ_PARSERS ?= json tar cast
INSTALL_STEPS := awk '/^Building wheels/ { print "  Compiling the tokenizer core." } \
	/^Installing collected packages/ { print "  Unpacking the packages." } { fflush() }'
# Only their readers and writers of files and TRL's chat templates are used, so PyTorch is left out.
TRAINERS_ALONE := --no-deps megatron-core mosaicml-streaming ai2-olmo-core 'trl==1.20.*'
WHEEL_CPUS ?= x86_64 aarch64
PYTHON_TAG := $(shell $(PYTHON) -c 'import sys; print("%d%d" % sys.version_info[:2])')
WHEEL_TOOLS := $(CURDIR)/.tools/wheels-$(PYTHON_TAG)
OWN_WHEEL := build/wheel-$(PYTHON_TAG)-$(shell uname -m)/built

.PHONY: run wheels no-wheels test test-lowest lint test-kills test-native test-trainers fuzz test-cluster test-services test-flink try-flink test-slurm try-slurm cluster-tools bench-setup clean

run: .venv/installed out/samples
	@echo "Tokenizing out/samples/stories.jsonl with GPT-2, as configs/quickstart.yaml says."
	$(BIN)/tokenbeam run configs/quickstart.yaml
	$(BIN)/tokenbeam show out/quickstart --token 1
	@echo "For your own data, run: . .venv/bin/activate; tokenbeam tokenize --help"

wheels: $(WHEEL_CPUS:%=build/wheel-$(PYTHON_TAG)-%/built)

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The same tests with the lowest version of each dependency that pyproject.toml allows, and so with the older Beam.
# Chats are compared with the newest transformers, which needs newer huggingface_hub and tokenizers, so they come last.
test-lowest: .venv/installed $(OWN_WHEEL)
	$(PYTHON) -m venv --clear .tools/lowest
	$(PYTHON) tests/support/lowest.py > .tools/lowest/constraints.txt
	$(LOWEST)/pip install -q -c .tools/lowest/constraints.txt "$$(ls dist/*-cp$(PYTHON_TAG)-*_$$(uname -m).whl)[test]"
	$(LOWEST)/pip install -q $(TRAINERS_ALONE)
	$(LOWEST)/pytest -q -n auto --dist worksteal --ignore tests/chat
	$(LOWEST)/pip install -q --no-warn-conflicts --upgrade transformers
	$(LOWEST)/pytest -q -n auto --dist worksteal tests/chat

test-kills: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m kills tests/chat tests/corpus tests/faults tests/launcher

# Needs g++, and for the Arm check g++-aarch64-linux-gnu and qemu-user.
test-native: .venv/installed-dev $(WHEEL_TOOLS)/installed
	$(BIN)/pytest -q -n auto --dist worksteal -m 'native or exhaustive' tests/native tests/tokenization tests/chat

# Needs micromamba or conda, and downloads a model of 270 MB.
test-trainers: .venv/installed-dev .tools/trainers/installed
	$(BIN)/pytest -q -m trainers tests/trainers

# Each parser gets FUZZ_SECONDS of CPU time, after which libFuzzer ends with status 72. The corpus is kept for the next
# run. An input that fails is saved as out/fuzz/PARSER-crash-*; give it to build/fuzz/PARSER to see it fail again.
fuzz: $(FUZZ_PARSERS:%=build/fuzz/%)
	$(PYTHON) tests/native/seeds.py out/fuzz/seeds
	for parser in $(FUZZ_PARSERS); do \
		mkdir -p out/fuzz/corpus/$$parser; \
		FUZZ_SECONDS=$(FUZZ_SECONDS) build/fuzz/$$parser -max_len=16384 -timeout=60 -print_final_stats=1 \
			-entropic_scale_per_exec_time=1 -dict=out/fuzz/seeds/$$parser.dict -artifact_prefix=out/fuzz/$$parser- \
			out/fuzz/corpus/$$parser out/fuzz/seeds/$$parser; \
		test $$? = 72 || exit 1; \
	done

# These four need Java 17, Maven, Go, iproute2, and micromamba or conda.
test-cluster: test-flink test-services

test-services: cluster-tools
	$(BIN)/pytest -q -n 3 --dist loadgroup -m cluster tests/cluster

test-flink: cluster-tools
	$(IN_PRIVATE_NETWORK) $(BIN)/pytest -q -n 2 --dist loadgroup -m flink tests/cluster/flink

try-flink: cluster-tools
	$(IN_PRIVATE_NETWORK) $(BIN)/python -m tests.cluster.rig.deployment out/try-flink

# These two need root, and Debian's slurm-wlm besides.
test-slurm: .venv/installed-dev $(FLINK)
	$(IN_PRIVATE_NETWORK) $(BIN)/pytest -q -m slurm tests/cluster/slurm

try-slurm: .venv/installed-dev $(FLINK)
	$(IN_PRIVATE_NETWORK) $(BIN)/python -m tests.cluster.rig.batch_job

cluster-tools: .venv/installed-dev .tools/beam-$(BEAM_VERSION) $(FLINK) .tools/seaweedfs $(OWN_WHEEL)

# tokenizers 1.0 is a peer and 0.23 the reference, so the newer one gets a folder of its own.
bench-setup: .venv/installed-dev .tools/seaweedfs
	$(BIN)/pip install -q gigatoken fastokens nanotoken snaptokens splintr-rs quicktok-v1 toktok-rs py-spy spacy \
		warcio faust-cchardet python-magic
	$(BIN)/pip install -q --no-deps --upgrade --target .tools/tokenizers-1 'tokenizers>=1,<2'

.venv/installed: pyproject.toml $(COMPILED)
	@echo "Installing tokenbeam into .venv. This happens once, and takes about three minutes."
	@test -d .venv || $(PYTHON) -m venv .venv
	@echo "  Downloading Apache Beam and the other packages."
	@$(BIN)/pip install --disable-pip-version-check -e . | $(INSTALL_STEPS)
	@touch $@

.venv/installed-dev: pyproject.toml $(COMPILED)
	@echo "Installing tokenbeam and its test tools into .venv. This takes a few minutes."
	@test -d .venv || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --disable-pip-version-check -e '.[dev]' | $(INSTALL_STEPS)
	$(BIN)/pip install -q $(TRAINERS_ALONE)
	touch .venv/installed $@

out/samples: | .venv/installed
	@echo "Making up some sample data in $@."
	@$(BIN)/python configs/make_samples.py $@

build/fuzz/%: tests/native/fuzz_guided.cpp $(wildcard tests/native/*.h) $(filter %.h,$(COMPILED))
	$(if $(shell command -v $(CLANG)),,$(error Fuzzing needs clang with libFuzzer. On Debian: apt install clang libclang-rt-dev))
	mkdir -p $(@D)
	$(CLANG) -std=c++17 -O2 -g -Wall -I. -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-D_GLIBCXX_ASSERTIONS -DCHECK_INPUT=check_$* $< -o $@

# Zig compiles for either CPU and for an old glibc, and links the C++ library in. It keeps what it has compiled.
build/wheel-$(PYTHON_TAG)-%/built: ZIG = $(WHEEL_TOOLS)/bin/python -m ziglang c++ -target $*-linux-gnu.2.28 -fomit-frame-pointer
build/wheel-$(PYTHON_TAG)-%/built: $(PACKAGED) $(if $(wildcard dist/*.whl),,no-wheels) | $(WHEEL_TOOLS)/installed
	@echo "Building the wheel for $*. The first time, this takes about two minutes."
	@rm -rf $(@D) dist/*-cp$(PYTHON_TAG)-*_$*.whl && mkdir -p $(@D) dist
	@tar -c --exclude='*.so' --exclude='*.cpp' --exclude=__pycache__ \
		transforms beam_pipelines setup.py pyproject.toml MANIFEST.in README.md | tar -x -C $(@D)
	@CC='$(ZIG)' CXX='$(ZIG)' LDSHARED='$(ZIG) -shared -s' LDCXXSHARED='$(ZIG) -shared -s' \
		_PYTHON_HOST_PLATFORM=linux-$* SETUPTOOLS_EXT_SUFFIX=.cpython-$(PYTHON_TAG)-$*-linux-gnu.so \
		$(WHEEL_TOOLS)/bin/pip wheel -q --no-deps --no-build-isolation --wheel-dir $(@D) ./$(@D)
	@PATH="$(WHEEL_TOOLS)/bin:$$PATH" auditwheel repair --only-plat -w dist $(@D)/*.whl
	@touch $@

# None of these waits for .venv, so that make -j builds them side by side.
.tools/beam-$(BEAM_VERSION):
	GOBIN=$(CURDIR)/.tools go install $(QUICK_GO_BUILD) \
		github.com/apache/beam/sdks/v2/go/cmd/prism@v$(BEAM_VERSION) \
		github.com/apache/beam/sdks/v2/python/container@v$(BEAM_VERSION)
	touch $@

$(WHEEL_TOOLS)/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q auditwheel build cython patchelf 'setuptools>=72.2' ziglang
	touch $@

.tools/flink-%:
	test -d .tools/pip || $(PYTHON) -m venv .tools/pip
	.tools/pip/bin/pip install -q --no-deps --target $@ 'apache-flink-libraries==$*.*'

.tools/job-server-%/job-server.jar: tests/cluster/rig/pom.xml
	mvn -q -B -f $< -Dflink.version=$* -Dbuild.folder=$(CURDIR)/$(@D) package

.tools/seaweedfs:
	$(if $(CONDA),,$(error SeaweedFS comes from conda-forge. Install micromamba or conda first))
	$(CONDA) create -q -y -p $(CURDIR)/$@ --override-channels -c conda-forge seaweedfs

# PyPI's PyTorch would bring gigabytes of CUDA.
.tools/trainers/installed:
	$(if $(CONDA),,$(error PyTorch for the CPU comes from conda-forge. Install micromamba or conda first))
	test -d $(@D) || $(CONDA) create -q -y -p $(CURDIR)/$(@D) --override-channels -c conda-forge python=3.12 pip pytorch-cpu
	$(@D)/bin/python -m pip install -q 'trl==1.20.*' ai2-olmo-core
	touch $@

clean:
	rm -rf .venv .tools build dist out *.egg-info
	find transforms \( -name '*.so' -o -name '*.cpp' \) -delete

# Each target first installs what it needs into .venv, which it makes from $(BASE_PYTHON).
# To use an environment of your own as it is, name its interpreter: make test PYTHON=python

BASE_PYTHON = python3
PYTHON = .venv/bin/python
WORKERS = 2

benchmarks = snapshots tables batches views streams snapshot_cold snapshot_past_memory snapshot_shares keys \
  buffers replay replay_actors replay_saves sequences buckets loader fit checkpoints cloud scale
extras = $(if $(filter file,$(origin PYTHON)),$(addprefix .venv/extra-,$(1)))
frameworks = $(if $(filter file,$(origin PYTHON)),.venv/frameworks)
servers = $(if $(filter file,$(origin PYTHON)),.venv/servers/tried)
scripts = $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('scripts'))")
cxx_files = $(shell find kernels tests -name '*.cc' -o -name '*.h')
# oneDNN announces itself in every process, whatever the log level.
quiet = TF_CPP_MIN_LOG_LEVEL=3 TF_ENABLE_ONEDNN_OPTS=0

.NOTPARALLEL:
.PHONY: help demo test docs lint format bench soak fuzz kernels servers

help:
	@sed -n 's/^## //p' Makefile

## make demo [IMAGES=folder]    snapshot, train, kill, resume, and compare the weights
demo: $(call extras,examples) kernels
	$(quiet) $(PYTHON) -m examples.kill_and_resume $(if $(IMAGES),--images="$$IMAGES")

## make test [ARGS='-k name']   the Python and C++ tests, the doctests and the code in the docs
test: $(call extras,dev examples) $(frameworks) $(servers) kernels
	$(PYTHON) -m pytest --numprocesses=$(WORKERS) --dist=worksteal $(ARGS)

## make docs                    build the manual as a site in build/site
docs: $(call extras,docs)
	$(PYTHON) -m mkdocs build --strict

## make lint                    ruff, mypy and clang-format
lint: $(call extras,dev)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	@echo clang-format --dry-run
	@"$(scripts)/clang-format" --dry-run --Werror $(cxx_files)

## make format                  rewrite the sources in the project's style
format: $(call extras,dev)
	$(PYTHON) -m ruff check --fix-only .
	$(PYTHON) -m ruff format .
	@"$(scripts)/clang-format" -i $(cxx_files)

## make bench [PARTS=buffers]   measure each part beside its peers
bench: $(call extras,bench dev examples) $(frameworks) $(servers) kernels
	for part in $(or $(PARTS),$(benchmarks)); do $(PYTHON) -m benchmarks.$$part || exit; done

## make soak [MINUTES=10]       kill and restore each part (or PARTS), then generated pipelines
soak: $(call extras,dev) kernels
	$(quiet) $(PYTHON) -m tests.soak $(addprefix --minutes=,$(MINUTES)) $(ARGS) $(PARTS)

## make fuzz [ARGS=...]         fuzz every parser (needs clang++ with libFuzzer)
fuzz: $(call extras,dev) kernels
	$(quiet) $(PYTHON) -m tests.fuzz $(ARGS)

## make servers                 MinIO and Azurite for tests/cloud, as far as they install
servers: .venv/servers/tried

# Without MinIO the tests use moto, and without Azurite they leave out Azure.
.venv/servers/tried:
	mkdir -p $(@D)
	-timeout 90 npm install --silent --no-audit --no-fund --no-update-notifier --prefix $(@D) azurite & \
	timeout 90 micromamba create -qy -p "$(CURDIR)/$(@D)/minio" -c conda-forge minio-server; wait
	touch $@

kernels:
	$(quiet) $(PYTHON) -c "import tf_databuf; tf_databuf.load_ops()"

.venv/ready:
	$(BASE_PYTHON) -m venv .venv
	$(PYTHON) -m pip install --quiet "setuptools>=77"
	touch $@

# Users bring their own, so they are no extra. See docs/contributing.md for a smaller PyTorch.
.venv/frameworks: | .venv/ready
	$(PYTHON) -m pip install --quiet grain jax torch==2.13.0
	touch $@

.venv/extra-%: pyproject.toml | .venv/ready
	@echo "Installing the $* extra into .venv. The first one brings TensorFlow and takes a minute."
	$(PYTHON) -m pip install --quiet --no-build-isolation --editable ".[$*]"
	touch $@

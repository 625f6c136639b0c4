PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST_FLAGS ?= -n 3 --dist loadfile

.PHONY: demo test test-bindings test-containers test-installs test-limits test-lower-bounds test-real-codes test-vms lint bench

demo: $(VENV)/.installed
	@set -e; work=$$(mktemp -d); cd "$$work"; export MINIPOOL_HOME="$$work/pool"; \
	trap '"$(BIN)/minipool" down; rm -rf "$$work"' EXIT; \
	"$(BIN)/minipool" up --nodes 4 --cpus 1; \
	"$(BIN)/minipool" submit "$(CURDIR)/examples/cpi/cpi.sub" ranks=4 --wait; \
	cat cpi.out

test: lint
	"$(BIN)/python" -m compileall -q minipool
	"$(BIN)/pytest" $(PYTEST_FLAGS)

test-bindings: $(VENV)/.installed-test
	tests/bindings/get_clients.sh "$(BIN)/python"
	"$(BIN)/pytest" tests/bindings/check_clients.py --timeout 600

# As root, on Debian 12.
test-containers: $(VENV)/.installed-test
	tests/cluster/get_tools.sh mmdebstrap debian-archive-keyring
	tests/containers/get_apptainer.sh
	tests/containers/get_images.sh
	"$(BIN)/pytest" tests/containers/check_containers.py --timeout 600

# INSTALLS picks some, as pytest's -k does.
test-installs: $(VENV)/.installed-test
	"$(BIN)/pytest" tests/installs/check_installs.py --timeout 600 -k "$(INSTALLS)"

test-limits: $(VENV)/.installed-test
	"$(BIN)/python" -m tests.fuzz.limit_cases

test-lower-bounds:
	tests/installs/lower_bounds.sh "$(PYTHON)" $(PYTEST_FLAGS)

test-real-codes: $(VENV)/.installed-test
	tests/real_codes/get_codes.sh
	"$(BIN)/pytest" tests/real_codes --timeout 900

# As root, on Debian 12.
test-vms: $(VENV)/.installed-test
	tests/cluster/get_tools.sh dnsmasq-base e2fsprogs iptables libvirt-clients libvirt-daemon \
		libvirt-daemon-driver-qemu mmdebstrap openssh-client qemu-system-x86 \
		qemu-utils rsync vagrant-libvirt
	"$(BIN)/python" -m tests.vms "$(BIN)/pytest" tests/vms/check_vms.py --timeout 3600 -v -rP

lint: $(VENV)/.installed-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: $(VENV)/.installed-bench
	"$(BIN)/python" -m compileall -q minipool
	"$(BIN)/python" -m benchmarks $(BENCH_FLAGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet --editable ".[mpich]"
	touch "$@"

$(VENV)/.installed-%: pyproject.toml $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet --editable ".[$*]"
	touch "$@"

# The core by clang, and for ARM under qemu. It needs x86-64 Debian or Ubuntu, with the packages
# clang, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user, and a mirror that has arm64.
ARM_ROOT ?= $(abspath .venv-arm)
arm_apt = apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1 \
	-oDir::State::Lists=$(ARM_ROOT)/apt -oDir::Cache=$(ARM_ROOT)/apt -oDir::State::status=/dev/null
arm_python = qemu-aarch64 -L $(ARM_ROOT) $(ARM_ROOT)/usr/bin/python3

.PHONY: test-portable install-arm

test-portable: install install-arm
	TEST_ARM_ROOT=$(ARM_ROOT) $(BIN)/pytest tests/adapters/runners/test_portable.py $(ARGS)

install-arm: $(ARM_ROOT)/installed

# An ARM Python with numpy, unpacked into a folder. Nothing is installed on the system.
$(ARM_ROOT)/installed: constraints.txt | install
	mkdir -p $(ARM_ROOT)/apt/partial $(ARM_ROOT)/apt/archives/partial
	$(arm_apt) update
	$(arm_apt) install -y --download-only --no-install-recommends python3 libstdc++6
	for package in $(ARM_ROOT)/apt/archives/*.deb; do dpkg -x $$package $(ARM_ROOT) || exit; done
	$(BIN)/pip install -q -c constraints.txt --upgrade --target $(ARM_ROOT)/site --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		--python-version $$($(arm_python) -V | cut -d' ' -f2) numpy msgspec
	touch $@

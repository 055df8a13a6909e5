# `make wheelhouse` gathers every wheel that inhouse needs, to install where there is no network.
WHEELHOUSE ?= wheelhouse
TARGET_PYTHON ?= $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
TARGET_PLATFORM ?= manylinux_2_31_$(shell uname -m)
TORCH_BUILD ?= cpu

# pip takes a platform to the letter, though a Linux also runs what was built for an older glibc.
wh_glibc = $(if $(filter manylinux_2_%,$(TARGET_PLATFORM)),$(word 3,$(subst _, ,$(TARGET_PLATFORM))))
wh_arch = $(patsubst manylinux_2_$(wh_glibc)_%,%,$(TARGET_PLATFORM))
wh_linuxes = $(foreach minor,$(shell seq $(wh_glibc) -1 5),manylinux_2_$(minor)) manylinux2014 linux
wh_platforms = $(if $(wh_glibc),$(wh_linuxes:%=%_$(wh_arch)),$(TARGET_PLATFORM))
# On Linux, a torch whose version has no suffix is a CUDA build.
wh_torch = $(shell grep '^torch==' constraints.txt)$(if $(findstring linux,$(TARGET_PLATFORM)),+$(TORCH_BUILD))
# The C core is compiled for this machine, so a wheel for another kind goes without it.
wh_compiler = $(if $(filter manylinux%$(shell uname -m),$(TARGET_PLATFORM)),,CC=false)
wh_pip = build/wheelhouse-tools/bin/pip
wh_download = $(wh_pip) download --dest $(WHEELHOUSE) --only-binary :all: --quiet \
	--python-version $(TARGET_PYTHON) $(wh_platforms:%=--platform %)

.PHONY: wheelhouse

wheelhouse:
	@test ! -e $(WHEELHOUSE) || { \
		echo "$(WHEELHOUSE) exists. Remove it, or name another folder with WHEELHOUSE=." >&2; exit 1; }
	test -x $(wh_pip) || $(PYTHON) -m venv build/wheelhouse-tools
	@$(wh_download) --no-deps $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) '$(wh_torch)' || { \
		rmdir $(WHEELHOUSE); \
		echo "Found no $(wh_torch) for Python $(TARGET_PYTHON) on $(TARGET_PLATFORM), and the" \
			"usual torch for Linux is a CUDA build of several GB. Set TORCH_INDEX to the" \
			"$(TORCH_BUILD) index that PyTorch's install page names." >&2; exit 1; }
	$(wh_compiler) $(wh_pip) wheel --no-deps --wheel-dir $(WHEELHOUSE) .
	@$(wh_download) -c constraints.txt --find-links $(WHEELHOUSE) '$(wh_torch)' $(WHEELHOUSE)/inhouse_gateway-*.whl
	cd $(WHEELHOUSE) && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.whl > SHA256SUMS
	@echo "Install it with: pip install --no-index --find-links $(WHEELHOUSE) inhouse-gateway"

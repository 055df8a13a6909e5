"""Each build of the C core: native where the CPU has its instructions, and otherwise emulated.

TEST_CFLAGS adds compiler flags, such as sanitizers, and then every build is a fresh one.
"""

import ctypes
import os

import numpy as np
import pytest

from adapters.runners.fused import native
from tests.support.cores import BUILDS, own_build


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("cores")


@pytest.fixture(params=BUILDS)
def library(request, scratch):
    return own_build(request.param, scratch)


@pytest.fixture(autouse=True)
def exact_buffers(monkeypatch):
    """The address sanitizer sees past the end of malloc's memory, and not of mmap's."""
    if "sanitize" not in os.environ.get("TEST_CFLAGS", ""):
        return

    def allocate(num_bytes, huge_pages=False):
        address = ctypes.c_void_p()
        assert (
            ctypes.CDLL(None).posix_memalign(ctypes.byref(address), 64, ctypes.c_size_t(num_bytes))
            == 0
        )
        ctypes.memset(address, 0, num_bytes)
        return np.frombuffer((ctypes.c_uint8 * num_bytes).from_address(address.value), np.uint8)

    monkeypatch.setattr(native, "allocate", allocate)
    monkeypatch.setattr("adapters.runners.fused.workspace.GROWTH", 1)

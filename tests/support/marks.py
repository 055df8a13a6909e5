import shutil

import pytest

from adapters.system import machine

needs_core = pytest.mark.skipif(
    "avx2" not in machine.cpu_flags() or not shutil.which("cc"), reason="needs AVX2 and a compiler"
)

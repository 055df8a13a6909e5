"""Everything that touches torch, transformers, tiktoken or llguidance. Never imports `gateway`."""

import os
import sys

# transformers installs `kernels`, which it and bitsandbytes use to fetch code from the Hub at
# run time. The first has a switch; the second does without it when it cannot be imported.
os.environ["USE_HUB_KERNELS"] = "0"
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]

# The Hub's libraries read these once, at import.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
# torch makes this folder at import, in a temp folder that may be read-only and under a user name
# that may not exist. Only `compile` writes there, and it chooses a folder of its own.
NO_CACHE_DIR = __path__[0]
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", NO_CACHE_DIR)

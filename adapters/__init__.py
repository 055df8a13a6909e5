"""Everything that touches torch, transformers, tiktoken or llguidance. Never imports `gateway`."""

import os

# The Hub's libraries read these once, at import, and every such import goes through this
# package. `kernels`, which transformers installs, would otherwise fetch code at run time.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["USE_HUB_KERNELS"] = "0"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")

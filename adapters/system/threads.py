"""The one owner of the CPU's threads. Nothing else sets torch's count; `make check` sees to it."""

import sys

from adapters.system import machine


class Threads:
    def __init__(self, count: int | None = None) -> None:
        """torch's own default is the host's cores, which a container's quota may not allow."""
        self.count = count or machine.cpu_count()

    def lend(self, has_own_team: bool) -> None:
        """Give the cores to the model that the calling thread is about to work for.

        The C core brings its own team of threads. torch then gets one, since two pools of
        spinning threads would fight.
        """
        if has_own_team and not _has_torch():
            return
        import torch

        wanted = 1 if has_own_team else self.count
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)  # noqa: TID251


def _has_torch() -> bool:
    """Not while a load is still importing it: a step that waited for that would stall streams."""
    torch = sys.modules.get("torch")
    return torch is not None and not getattr(torch.__spec__, "_initializing", False)

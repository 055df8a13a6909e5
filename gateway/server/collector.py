"""Python's garbage collector, which would walk the libraries' objects again and again."""

import gc

USUAL = gc.get_threshold()
STARTING = 200_000  # new objects between collections; nearly all that imports make will stay


def relax() -> None:
    """Before the libraries are imported."""
    gc.set_threshold(STARTING)


def settle() -> None:
    """Once the server is ready. Unfrozen, its objects would make a full collection stop streams."""
    gc.freeze()
    gc.set_threshold(*USUAL)

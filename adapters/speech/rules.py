"""What Whisper may write next. Its text is a row of segments, each between two timestamps:

<|0.00|> Good morning.<|1.40|><|1.90|> How is the knee?<|3.12|><|endoftext|>
"""

import math
from collections.abc import Sequence

from torch import Tensor

from adapters.speech.files import TICKS_A_SECOND, Controls

LATEST_FIRST_TICK = TICKS_A_SECOND  # or it might skip the first words


def forbid(logits: Tensor, written: Sequence[int], controls: Controls) -> None:
    """Sets the logits of all that may not follow `written` to minus infinity."""
    end, zero = controls.end, controls.first_timestamp
    logits[controls.suppressed] = -math.inf
    logits[end + 1 : zero] = -math.inf
    if not written:
        logits[:zero] = -math.inf
        logits[zero + LATEST_FIRST_TICK + 1 :] = -math.inf
        return

    latest = next(token for token in reversed(written) if token >= zero)
    if written[-1] < zero:  # within a segment, which must end later than it began
        logits[zero : latest + 1] = -math.inf
    elif len(written) > 1 and written[-2] < zero:  # one has ended: the next begins, or none does
        logits[:end] = -math.inf
        logits[zero:latest] = -math.inf
    else:  # one has begun
        logits[zero:] = -math.inf

    # The chance that a segment ends here is spread over many timestamps, so they count together.
    if logits[zero:].logsumexp(0) > logits[:zero].max():
        logits[:zero] = -math.inf

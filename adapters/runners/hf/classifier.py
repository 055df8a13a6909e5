"""A pair of texts in, a logit out: any of transformers' classifiers that has one label."""

from collections.abc import Sequence

import torch
import transformers

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runners.hf.embedder import PaddedModel


class TorchClassifier(PaddedModel):
    """An `Embedder` whose vector is one logit."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options, transformers.AutoModelForSequenceClassification)
        config = self._model.config
        self._has_token_types = getattr(config, "type_vocab_size", 0) > 1
        if getattr(config, "pad_token_id", None) is None:
            self.max_batch_tokens = 1  # a decoder could not find the end of a padded row

    @torch.inference_mode()
    def embed(self, rows: Sequence[Sequence[int]], leads: Sequence[int]) -> list[bytes]:
        inputs = self._pad(rows)
        if self._has_token_types:
            positions = torch.arange(max(map(len, rows)))
            is_second = positions >= torch.tensor(leads)[:, None]
            inputs["token_type_ids"] = is_second.long().to(self.device)
        logits = self._model(**inputs).logits.float().cpu().numpy()
        return [logit.tobytes() for logit in logits.astype("<f4")]

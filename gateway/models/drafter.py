"""A model's drafter: where it is, whether it suits, and how it is to be loaded."""

import logging
from dataclasses import dataclass, replace

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import purpose_of
from adapters.checkpoint.sizes import weight_bytes
from adapters.options import LoadOptions
from adapters.system.machine import format_size
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.models import locate
from gateway.assets.find.places import Found
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Drafter:
    settings: ModelSettings
    model_name: str  # whom it drafts for
    found: Found
    checkpoint: Checkpoint
    options: LoadOptions  # with no passages yet

    def unsuited(self, reason: str) -> SettingsError:
        return SettingsError(
            f"{self.settings.name} cannot draft for {self.model_name}: {reason}. Name a smaller "
            "model of the same family in `draft`, or leave it out. In a [[models]] entry, `draft` "
            "applies to that model alone."
        )

    def check_vocabulary(self, tokenizer: Tokenizer) -> None:
        """Against its model's. Added tokens may differ, as between a base and a chat model."""
        own = Tokenizer(self.checkpoint.folder, trust_remote_code=self.settings.trust_remote_code)
        for token_id in range(max(tokenizer.vocab_size, own.vocab_size)):
            if token_id in tokenizer.added or token_id in own.added:
                continue
            spelt, wanted = (each.backend.id_to_token(token_id) for each in (own, tokenizer))
            if spelt != wanted:
                difference = f"token {token_id} is {spelt!r} in one, and {wanted!r} in the other"
                raise self.unsuited(f"their vocabularies differ ({difference})")


def find_drafter(
    settings: Settings, model: ModelSettings, checkpoint: Checkpoint, options: LoadOptions
) -> Drafter | None:
    """`checkpoint` and `options` are the model's. Reads no weight and no tokenizer."""
    if model.drafter is None:
        return None
    if purpose_of(checkpoint) != "generate":
        if model.own.draft:
            raise SettingsError(
                f"{model.name} does not generate, and takes no `draft`. Leave it out."
            )
        return None
    if not model.drafts:
        log.warning("%s: drafts is false, so %s is not loaded.", model.name, model.drafter.name)
        return None
    try:
        found = locate(settings, model.drafter)
    except AssetError as error:
        raise AssetError(f"{model.name} needs its `draft`. {error}") from error
    own = found.read_checkpoint()
    is_itself = (own.folder, own.lora) == (checkpoint.folder, checkpoint.lora)
    if is_itself and not model.own.draft and len(settings.models) > 1:
        return None  # it is named for the others
    drafter = Drafter(model.drafter, model.name, found, own, _options_for(model, options, own))
    if purpose_of(own) != "generate":
        raise drafter.unsuited("it does not generate")
    if own.is_encoder_decoder or checkpoint.is_encoder_decoder:
        raise drafter.unsuited("an encoder-decoder neither makes drafts nor takes them")
    own_bytes, model_bytes = weight_bytes(own, drafter.options), weight_bytes(checkpoint, options)
    if own_bytes >= model_bytes:
        sizes = f"{format_size(own_bytes)} against {format_size(model_bytes)}"
        raise drafter.unsuited(f"it is no smaller ({sizes}), so it would save no time")
    return drafter


def _options_for(model: ModelSettings, beside: LoadOptions, checkpoint: Checkpoint) -> LoadOptions:
    """It runs where its model does. `auto` is int8 wherever the C core can run it."""
    from adapters.runners.footprint import foresee

    assert model.drafter is not None
    options = LoadOptions(
        threads=beside.threads,
        is_drafter=True,
        device=beside.device,
        instruction_set=beside.instruction_set,
        cache_dir=beside.cache_dir,
        cache_size=beside.cache_size,
        trust_remote_code=model.drafter.trust_remote_code,
        allow_pickle=model.drafter.allow_pickle,
        quantize="int8" if model.draft_quantize == "auto" else model.draft_quantize,
    )
    if model.draft_quantize != "auto" or foresee(checkpoint, options, generates=True).has_own_team:
        return options
    return replace(options, quantize="none")

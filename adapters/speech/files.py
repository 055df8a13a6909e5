"""What a Whisper checkpoint says of itself, read with no weight and no torch."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from adapters.checkpoint import sizes
from adapters.checkpoint.config import Checkpoint, read_json
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.system import placement
from adapters.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from adapters.runners.footprint import Footprint

WINDOW_S = 30  # of sound, which it hears at once
TICKS_A_SECOND = 50  # its encoder has a position for each, and its vocabulary a timestamp
ENGLISH_VOCAB_SIZE = 51_864  # the models that know other languages have more tokens
ENCODER_VECTORS = 16  # of the model's width, alive for each position


def read_preprocessor(name: str, checkpoint: Checkpoint) -> dict[str, Any]:
    """How samples become the model's features."""
    for folder in (checkpoint.folder, checkpoint.base_folder):
        nested = read_json(folder / "processor_config.json").get("feature_extractor")
        if found := nested or read_json(folder / "preprocessor_config.json"):
            return dict(found)
    raise LoadError(
        f"{name} cannot hear without preprocessor_config.json, which {checkpoint.folder} lacks. "
        f"Run `inhouse pull {name}` again, and bundle it again for a machine with no internet. "
        "For a folder of your own, copy the file from the Whisper that the model was made from."
    )


def text_window(checkpoint: Checkpoint) -> int:
    """The tokens that its decoder holds: what came before, and what it writes."""
    return int(checkpoint.config.get("max_target_positions", 448))


def foresee_whisper(checkpoint: Checkpoint, options: LoadOptions) -> "Footprint":
    """It has no pool. The keys and values of its one window count as scratch."""
    from adapters.runners.footprint import Footprint

    device, width = placement.choose_device(options.device), sizes.hidden_width(checkpoint)
    weights = sizes.weight_bytes(checkpoint, plain_options(options, device))
    if device == "cpu":  # the head is laid out anew, and so no longer shares the table of words
        weights += 4 * width * sizes.vocab_size(checkpoint)
    numbers_a_position = ENCODER_VECTORS * width + sizes.kv_numbers_per_token(checkpoint)
    return Footprint(
        device=device,
        weights=weights,
        scratch=4 * WINDOW_S * TICKS_A_SECOND * numbers_a_position,
        kv_bytes_per_token=0,
        is_spread=options.spreads,
    )


def plain_options(options: LoadOptions, device: str) -> LoadOptions:
    """Whisper is never quantised, and a CPU computes it in float32 unless told otherwise."""
    dtype = "float32" if device == "cpu" and options.dtype == "auto" else options.dtype
    return replace(options, quantize="none", dtype=dtype)


@dataclass(frozen=True, kw_only=True)
class Controls:
    """The ids of Whisper's control tokens. Words come before `end`, and timestamps last."""

    end: int
    start: int
    previous: int  # heads the text that came before
    transcribe: int
    translate: int
    no_speech: int
    first_timestamp: int
    languages: dict[str, int]  # by code; none for a model that knows only English
    suppressed: list[int]  # never written: symbols that stand for no speech
    can_translate: bool

    @classmethod
    def read(cls, checkpoint: Checkpoint, tokenizer: Tokenizer) -> "Controls":
        """From the tokenizer, since many a fine-tune's generation_config.json lacks them."""

        def id_of(name: str) -> int:
            if (token_id := tokenizer.id_of(f"<|{name}|>")) is None:
                raise LoadError(f"The tokenizer in {checkpoint.folder} lacks Whisper's <|{name}|>.")
            return token_id

        config = checkpoint.config | checkpoint.generation_config
        start, translate = id_of("startoftranscript"), id_of("translate")
        is_multilingual = config.get("is_multilingual", config["vocab_size"] > ENGLISH_VOCAB_SIZE)
        language_ids = range(start + 1, translate) if is_multilingual else ()
        # Turbo's and Distil-Whisper's few decoder layers were trained on transcripts alone.
        is_pruned = config["decoder_layers"] < config["encoder_layers"]
        return cls(
            end=id_of("endoftext"),
            start=start,
            previous=id_of("startofprev"),
            transcribe=id_of("transcribe"),
            translate=translate,
            no_speech=id_of("notimestamps") - 1,  # its name differs between releases
            first_timestamp=id_of("notimestamps") + 1,
            languages={tokenizer.added[each].strip("<|>"): each for each in language_ids},
            suppressed=config.get("suppress_tokens") or [],
            can_translate=is_multilingual and not is_pruned,
        )

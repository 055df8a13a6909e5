"""Puts a speech model's backend together from its card and weights."""

import logging

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.speech.files import Controls, read_preprocessor
from adapters.speech.whisper import Whisper
from adapters.system import placement
from adapters.text.tokenizers import Tokenizer
from gateway.engine.errands import Errands
from gateway.engine.worker import Worker
from gateway.models.card import Card
from gateway.models.provenance import common_parts
from gateway.settings import Limits
from gateway.transcription.brief import Repertoire
from gateway.transcription.local import LocalTranscriber
from gateway.transcription.recording import Recordings

log = logging.getLogger(__name__)


def assemble_transcriber(
    card: Card, checkpoint: Checkpoint, options: LoadOptions, worker: Worker, limits: Limits
) -> LocalTranscriber:
    assert isinstance(card.tokenizer, Tokenizer) and card.window is not None
    if card.settings.quantize != "none":
        log.warning(
            "%s: quantize = %s does not apply to a speech model.", card.name, card.settings.quantize
        )
    controls = Controls.read(checkpoint, card.tokenizer)
    whisper = Whisper(checkpoint, read_preprocessor(card.name, checkpoint), controls, options)
    placement.return_memory()  # the weights as they were before they were packed
    languages = f"{len(controls.languages)} languages" if controls.languages else "English only"
    return LocalTranscriber(
        details=f"{whisper.precision} on {whisper.device}, {languages}",
        fingerprint_parts=common_parts(card, checkpoint)
        | {"runner": "torch", "precision": whisper.precision},
        repertoire=Repertoire(
            name=card.name,
            controls=controls,
            tokenizer=card.tokenizer,
            language_names=whisper.language_names,
            text_window=card.window,
        ),
        listener=whisper,
        recordings=Recordings(limits),
        errands=Errands(worker),
        worker=worker,
    )

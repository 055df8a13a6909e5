"""Whisper in transformers, a token at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from adapters.checkpoint.config import Checkpoint
from adapters.media.sound import SAMPLE_RATE
from adapters.options import LoadOptions
from adapters.runners.hf.packed.linear import pack_weights
from adapters.runners.hf.pretrained import load_model
from adapters.speech.files import Controls, plain_options, text_window
from adapters.speech.interface import Attempt
from adapters.speech.rules import forbid
from adapters.system import devices


class Whisper:
    """A `Listener`."""

    language_names: Mapping[str, str] = LANGUAGES

    def __init__(
        self,
        checkpoint: Checkpoint,
        preprocessor: dict[str, Any],
        controls: Controls,
        options: LoadOptions,
    ) -> None:
        device = devices.pick_device(options.device)
        options = plain_options(options, device.type)
        self._dtype = devices.pick_dtype(
            options.dtype, devices.dtype_named(checkpoint.dtype), device
        )
        auto_class = transformers.AutoModelForSpeechSeq2Seq
        self.model = load_model(checkpoint, options, device, self._dtype, auto_class)
        if device.type == "cpu" and not options.spreads:
            pack_weights(self.model, self._dtype)
        self._extractor = transformers.WhisperFeatureExtractor(**preprocessor)
        self.controls, self.text_window = controls, text_window(checkpoint)
        self.device, self.precision = str(device), devices.dtype_name(self._dtype)

    @torch.inference_mode()
    def hear(self, samples: bytes, pause: Callable[[], None]) -> "EncodedWindow":
        wave = np.frombuffer(samples, np.int16) / np.float32(2**15)
        features = self._extractor(wave, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoder = self.model.model.encoder
        with ExitStack() as hooks:
            for layer in encoder.layers:
                hooks.enter_context(layer.register_forward_hook(lambda *_: pause()))
            states = encoder(features["input_features"].to(self.device, self._dtype))[0]
        return EncodedWindow(self, states, pause)


class EncodedWindow:
    """A `Hearing`."""

    def __init__(self, whisper: Whisper, states: Tensor, pause: Callable[[], None]) -> None:
        self._whisper, self._states, self._pause = whisper, states, pause
        # Of the sound's keys and values, which every attempt shares.
        self._sound_cache = transformers.DynamicCache()

    @torch.inference_mode()
    def choose_language(self, language_ids: Sequence[int]) -> int:
        logits = self._logits(self._read([self._whisper.controls.start], self._new_cache())[-1])
        return language_ids[int(logits[list(language_ids)].argmax())]

    @torch.inference_mode()
    def write(self, prefix: Sequence[int], temperature: float) -> Attempt:
        controls, cache = self._whisper.controls, self._new_cache()
        hidden = self._read(prefix, cache)
        at_start = self._logits(hidden[prefix.index(controls.start)]).softmax(0)
        random = torch.Generator().manual_seed(round(1000 * temperature))
        written: list[int] = []
        logprobs: list[float] = []
        while len(prefix) + len(written) < self._whisper.text_window:
            logits = self._logits(hidden[-1])
            forbid(logits, written, controls)
            token = _draw(logits, temperature, random)
            logprobs.append(float(logits.log_softmax(0)[token]))
            if token == controls.end:
                break
            written.append(token)
            hidden = self._read([token], cache)
        return Attempt(
            tokens=written,
            is_finished=len(logprobs) > len(written),
            temperature=temperature,
            avg_logprob=sum(logprobs) / len(logprobs),
            no_speech_prob=float(at_start[controls.no_speech]),
        )

    def _new_cache(self) -> Any:
        return transformers.EncoderDecoderCache(transformers.DynamicCache(), self._sound_cache)

    def _read(self, tokens: Sequence[int], cache: Any) -> Tensor:
        """[tokens, width]. They are added to the cache."""
        self._pause()
        output = self._whisper.model.model.decoder(
            input_ids=torch.tensor([tokens], device=self._states.device),
            encoder_hidden_states=self._states,
            cache=cache,
            use_cache=True,
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._whisper.model.proj_out(hidden[None])[0]
        return logits.float().cpu()


def _draw(logits: Tensor, temperature: float, random: torch.Generator) -> int:
    """The token whose logit is highest once Gumbel noise of that size is added."""
    if temperature:
        noise = torch.empty_like(logits).exponential_(generator=random).clamp_(min=1e-20).log_()
        logits = logits - temperature * noise
    return int(logits.argmax())

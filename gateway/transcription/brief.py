"""What a request asks of Whisper, checked against what this Whisper can do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from adapters.speech.files import Controls
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest
from gateway.contract.speech import SpeechRequest

RISING_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
WHISPERS_CODE = {"jv": "jw", "nb": "no", "fil": "tl"}  # where it is not ISO's


@dataclass(frozen=True, kw_only=True)
class Brief:
    languages: list[str]  # the codes of those that it may be in
    task: int  # a control token
    prompt: list[int]
    temperatures: tuple[float, ...]  # to try in turn


@dataclass(frozen=True, kw_only=True)
class Repertoire:
    name: str
    controls: Controls
    tokenizer: Tokenizer
    language_names: Mapping[str, str]
    text_window: int

    @property
    def max_context(self) -> int:
        """Half the decoder's window is for the prompt and earlier text, with their heading."""
        return self.text_window // 2 - 1

    def brief_for(self, request: SpeechRequest) -> Brief:
        """It blocks on a long prompt."""
        controls = self.controls
        if request.translates and not controls.can_translate:
            raise InvalidRequest(
                f"{self.name} was not trained to translate. Use a multilingual Whisper that is "
                "not a turbo or distilled one, such as openai/whisper-small.",
                param="model",
            )
        if request.language:
            languages = [self._code_of(request.language, "language")]
        else:
            languages = [self._code_of(each, "languages") for each in request.languages]
        return Brief(
            languages=languages or self._codes,
            task=controls.translate if request.translates else controls.transcribe,
            prompt=self._encode_prompt(request.prompt.strip()),
            temperatures=(request.temperature,) if request.temperature else RISING_TEMPERATURES,
        )

    @property
    def _codes(self) -> list[str]:
        return list(self.controls.languages) or ["en"]

    def _code_of(self, language: str, param: str) -> str:
        """Clients also send "pt-BR" and "German"."""
        wanted = re.split("[-_]", language.strip().lower(), maxsplit=1)[0]
        for code in self._codes:
            if WHISPERS_CODE.get(wanted, wanted) in (code, self.language_names.get(code)):
                return code
        raise InvalidRequest(
            f"{self.name} does not know the language {language[:40]!r}. Leave '{param}' out, or "
            f"use one of: {', '.join(sorted(self._codes))}.",
            param=param,
            code="unsupported_language",
        )

    def _encode_prompt(self, prompt: str) -> list[int]:
        tokens: list[int] = []
        # Parted within each "<|", text that spells a control token stays text.
        for piece in re.split(r"(?<=<)(?=\|)", f" {prompt}") if prompt else ():
            tokens += self.tokenizer.encode(piece)
            if len(tokens) > self.max_context:
                raise InvalidRequest(
                    f"'prompt' has at least {len(tokens)} tokens, and {self.name} takes "
                    f"{self.max_context}. Shorten it. Of an earlier transcript, keep the end.",
                    param="prompt",
                    code="context_length_exceeded",
                )
        return tokens

"""The fields that every generating route takes in any dialect, and how tokens are spelled."""

from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from adapters.sampling.options import SamplingOptions
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat, Format, Request


class CommonFields(SamplingOptions, kw_only=True):
    """Every optional field takes null, which means absent. Unknown fields are accepted."""

    model: str | None = None
    seed: int | None = None
    ignore_eos: bool | None = None
    cache_salt: Annotated[str, Meta(max_length=1024)] | None = None
    regex: str | None = None
    choice: Annotated[list[str], Meta(min_length=1)] | None = None
    # For a conversation.
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    max_reasoning_tokens: Annotated[int, Meta(ge=0)] | None = None

    def new_chat(self, **own: Any) -> Chat:
        """`own` are the fields of `Chat` that the dialect spells in its own way."""
        return Chat(
            continue_final_message=bool(self.continue_final_message),
            max_reasoning_tokens=self.max_reasoning_tokens,
            template_kwargs=self.chat_template_kwargs or {},
            **own,
        )

    def extend(self, request: Request) -> Request:
        """The request with these fields in it. `api.http.reply.accept` does this for all routes."""
        if self.seed is not None and not -(2**63) <= self.seed < 2**64:
            raise InvalidRequest("'seed' must fit in 64 bits.", param="seed")
        sampling = {name: getattr(self, name) for name in SamplingOptions.__struct_fields__}
        return replace(
            request,
            model=self.model,
            sampling=SamplingOptions(**sampling),
            seed=self.seed,
            ignore_eos=bool(self.ignore_eos),
            cache_salt=self.cache_salt or "",
            format=self._one_format(request.format),
        )

    def _one_format(self, own: Format | None) -> Format | None:
        formats = [own] if own else []
        if self.regex is not None:
            formats.append(Format(regex=self.regex, param="regex"))
        if self.choice is not None:
            formats.append(Format(choice=self.choice, param="choice"))
        if len(formats) > 1:
            first, second = formats[0].param, formats[1].param
            raise InvalidRequest(f"Give '{first}' or '{second}', and not both.", param=second)
        return formats[0] if formats else None


def token_text(piece: bytes) -> str:
    """A token that is not whole characters is spelled the way OpenAI spells it."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)

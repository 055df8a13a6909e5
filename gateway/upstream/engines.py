"""What each engine honours. docs/upstreams.md says which source and which runs this is from."""

from dataclasses import dataclass
from typing import Literal

from gateway.settings.schema import EngineName


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """The defaults are for a server that we do not know. It is trusted with OpenAI's fields."""

    title: str
    # Fields that it would ignore or misread, and that nothing here can make up for.
    lacks: frozenset[str] = frozenset({"suffix", "max_reasoning_tokens"})
    lacks_in_completions: frozenset[str] = frozenset()
    budget_field: str | None = None  # its name for max_reasoning_tokens

    takes_choices: bool = True  # `n` and a list of prompts
    takes_token_ids: bool = True
    echoes: bool = True  # and takes max_tokens = 0, which is of use only with that
    takes_json_object: bool = True
    embeds: bool = True
    num_seeds: int | None = None  # it takes a seed from 0 to below this
    fewest_top_logprobs: int = 0  # with fewer, it may give no logprobs at all

    # With more stop strings than these, the gateway looks for them all itself. It is 0 where the
    # engine leaks a stop string, or loses text that it held back as the start of one.
    most_stops: int | None = None
    names_stop: bool = False  # the one that it met

    takes_unusable_tools: bool = True  # under tool_choice = "none"
    takes_tools_with_format: bool = True  # and lets the model choose between them
    # What it does with a last message that is the assistant's.
    final_assistant: Literal["as asked", "continues", "either"] = "as asked"
    continues_beside_tools: bool = True

    takes_images_in_results: bool = False
    takes_original_detail: bool = False  # if not, such an image goes as "high", at its own size


ENGINES: dict[EngineName, Abilities] = {
    "other": Abilities(title="this model's upstream server", takes_original_detail=True),
    "inhouse": Abilities(
        title="inhouse",
        lacks=frozenset(),
        budget_field="max_reasoning_tokens",
        names_stop=True,
        takes_images_in_results=True,
        takes_original_detail=True,
    ),
    "vllm": Abilities(
        title="vLLM",
        lacks=frozenset({"suffix"}),
        budget_field="thinking_token_budget",
        num_seeds=2**63,
        most_stops=4,
        names_stop=True,
        takes_unusable_tools=False,
        takes_tools_with_format=False,
    ),
    "llama.cpp": Abilities(
        title="llama.cpp",
        lacks=frozenset({"suffix", "cache_salt"}),
        budget_field="thinking_budget_tokens",
        takes_choices=False,  # only as many as it has slots
        echoes=False,
        num_seeds=2**32 - 1,
        fewest_top_logprobs=1,
        most_stops=0,
        takes_unusable_tools=False,
        takes_tools_with_format=False,
        final_assistant="continues",
    ),
    "ollama": Abilities(
        title="Ollama",
        lacks=frozenset({"logit_bias", "ignore_eos", "cache_salt", "chat_template_kwargs"}),
        budget_field="max_reasoning_tokens",  # for `ollama.write`, which can pass on only 0
        takes_choices=False,
        takes_token_ids=False,
        echoes=False,
        num_seeds=2**31,
        takes_unusable_tools=False,
        takes_tools_with_format=False,
        final_assistant="either",  # as the model's template has it, so `relay` asks
    ),
    "tgi": Abilities(
        title="TGI",
        lacks=frozenset(
            {"top_k", "min_p", "presence_penalty", "logit_bias", "ignore_eos", "cache_salt"}
            | {"suffix", "reasoning_effort", "max_reasoning_tokens", "chat_template_kwargs"}
        ),
        lacks_in_completions=frozenset({"logprobs", "response_format"}),
        takes_choices=False,
        takes_token_ids=False,
        echoes=False,
        embeds=False,
        takes_json_object=False,
        num_seeds=2**64,
        most_stops=0,
        takes_unusable_tools=False,
        takes_tools_with_format=False,
        final_assistant="continues",
        continues_beside_tools=False,  # it adds its words about tools to the last message
    ),
}

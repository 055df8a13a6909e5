"""Every setting, with its type and default. `docs/settings.md` explains them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from adapters.sampling.options import SamplingOptions

CONFIG_VERSION = 1
ENCODINGS = "cl100k_base o200k_base o200k_harmony p50k_base p50k_edit r50k_base gpt2".split()
KEY_NAME = r"^[A-Za-z0-9._@-]{1,64}\Z"
DERIVED = ("own", "drafter")

Count = Annotated[int, Meta(ge=1)]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Build = Literal["auto", "avx512_bf16", "avx512", "avx2", "neon_bf16", "neon_i8mm", "neon"]
EngineName = Literal["vllm", "tgi", "ollama", "llama.cpp", "inhouse", "other"]
Url = Annotated[str, Meta(pattern=r"^https?://[^/@?#\s]+(/[^?#\s]*)?\Z")]
Seconds = Annotated[float, Meta(gt=0)]


class Size(int):
    """A number of bytes, written as `1048576`, `512MB` or `1.5GiB`."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", str(value).strip().upper())
        if found is None:
            raise ValueError(f"{value!r} is not a size; write it like 512MB or 2GiB")
        number, prefix, binary = found.groups()
        power = " KMGT".index(prefix or " ")
        return cls(float(number) * (1024 if binary else 1000) ** power)


class ModelDefaults(SamplingOptions, kw_only=True):
    max_tokens: Count | None = None
    max_reasoning_tokens: Annotated[int, Meta(ge=0)] | None = None


class ModelOptions(Struct, kw_only=True):
    """What can be set for one model, or at the top of the file for all."""

    max_context: Count | None = None
    kv_memory: Size | None = None
    device: str = "auto"
    dtype: Dtype = "auto"
    runner: Literal["auto", "fused", "packed", "sequential"] = "auto"
    quantize: Literal["none", "int8", "int4", "bnb-8bit", "bnb-4bit"] = "none"
    bnb_double_quant: bool = True
    bnb_compute_dtype: Dtype = "auto"
    compile: bool = False
    instruction_set: Build = "auto"
    calibration_text: str | None = None  # a file of the site's own text, for int8 and int4
    drafts: bool = True
    vision: bool | None = None  # by default, a model takes images if it can
    draft: str | None = None  # a smaller model that guesses this one's tokens
    draft_quantize: Literal["auto", "none", "int8", "int4"] = "auto"
    show_schema: bool = True  # put a format's schema into the prompt, if it has descriptions
    load: Literal["at_start", "on_demand"] = "at_start"
    idle_unload: Seconds | None = None


class ModelSettings(ModelOptions, kw_only=True):
    name: str
    path: str  # a folder, or a Hub id with an optional @revision; the file may omit either
    aliases: list[str] = []
    tiktoken_aliases: list[str] = []  # that mean their encoding, and not this model, to /tokenize
    base: str | None = None  # of a LoRA adapter, in place of the one that the adapter names
    task: Literal["auto", "generate", "rerank"] = "auto"  # where its files do not tell
    chat_template: str | None = None  # a file's path, or the template's text
    tool_format: str | None = None  # by default, found from the template
    token_inputs: Literal["cl100k_base", "model"] = "cl100k_base"  # whose ids embedding inputs are
    long_inputs: Literal["refuse", "average"] = "refuse"  # inputs and documents past the window
    trust_remote_code: bool = False
    allow_pickle: bool = False
    defaults: ModelDefaults = field(default_factory=ModelDefaults)
    device_map: str | dict[str, str | int] | None = None
    max_memory: dict[str, Size] | None = None  # by "cpu", or a GPU's number
    offload_folder: str | None = None
    batch_lines: Count | None = None  # of one batch at a time
    upstream: list[Url] = []
    upstream_model: str | None = None
    upstream_key: str | None = None
    upstream_engine: Literal["auto", EngineName] = "auto"
    upstream_omits: list[Literal["reasoning_effort", "max_reasoning_tokens"]] = []
    upstream_timeout: Seconds = 600  # of silence
    tokenizer: str | None = None  # of an upstream model: a folder, a Hub id or an encoding

    # These are in DERIVED: `load_settings` works them out, and no file may have them.
    own: ModelOptions = field(default_factory=ModelOptions)  # with no flag, and not the file's top
    drafter: "ModelSettings | None" = None  # the model that `draft` names

    @property
    def template_file(self) -> Path | None:
        """None where `chat_template` is unset, or is the template's own text."""
        text = self.chat_template
        return None if text is None or "{{" in text or "{%" in text else Path(text)

    @property
    def has_files(self) -> bool:
        """Whether `path` is to be found here. For an upstream model, it is its tokenizer's."""
        return not self.upstream or (self.tokenizer is not None and self.tokenizer not in ENCODINGS)


def with_drafters(models: list[ModelSettings]) -> list[ModelSettings]:
    """After the models, each of their drafters that is not one of them."""
    drafters = {model.drafter.path: model.drafter for model in models if model.drafter}
    own_paths = {model.path for model in models if not model.upstream}
    return models + [drafter for path, drafter in drafters.items() if path not in own_paths]


class KeySettings(Struct, kw_only=True):
    name: Annotated[str, Meta(pattern=KEY_NAME)]
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    models: list[str] = field(default_factory=lambda: ["*"])  # names, aliases, or globs of names
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    max_data: Size | None = None  # in place of the limit of that name


class Limits(Struct, kw_only=True):
    max_body: Size = Size(32_000_000)
    max_upload: Size = Size(200_000_000)  # a multipart body, in place of max_body
    max_sound_seconds: Count = 4 * 3600  # of one recording
    max_json_depth: Annotated[int, Meta(ge=8, le=256)] = 128
    max_json_values: Count = 6_000_000  # weighed as in `service.json_size`
    body_timeout: Seconds = 120  # for a request's head, and again for its body, to arrive
    send_timeout: Seconds = 60  # for a reader to take more of its reply
    decode_timeout: Seconds = 30  # for one image, page or stretch of sound
    max_pixels: Count = 210_000_000  # of one image
    max_images: Count = 1000  # of a request, with the pages that are shown as images
    max_pages: Count = 2000  # of a request's documents together
    max_stops: Count = 128
    max_stop_length: Count = 1024
    max_counted_chars: Count = 8_000_000  # of a counting request; above this, of prompts too
    max_tools: Count = 512
    max_choices: Count = 512  # prompts times n
    max_embedding_inputs: Count = 2048
    max_rerank_documents: Count = 10_000
    max_rerank_chars: Count = 16_000_000  # of the documents, and of the query once for each
    max_schema: Size = Size(256_000)  # of a request's schemas and patterns together, as JSON
    max_whole_reply: Size = Size(200_000_000)  # the memory of a reply that is not streamed
    max_running: Count = 64  # sequences of one model in a step
    max_queue: Count = 2048  # sequences of one model, running or waiting
    max_stored_responses: Size = Size(256_000_000)  # in all; the oldest go first
    max_response_age: Seconds = 86_400
    max_data: Size = Size(20_000_000_000)  # of one key, in data_dir
    max_data_age: Seconds | None = None  # since a thing there last changed
    max_file: Size = Size(512 * 1024**2)
    max_attached: Size = Size(50_000_000)  # of the stored files that one request names
    max_batch_lines: Count = 50_000
    max_batch_age: Seconds = 86_400  # after which a batch's remaining lines expire
    max_indexed_chars: Count = 20_000_000  # of one file in a vector store
    search_memory: Size = Size(1_000_000_000)  # for the vector stores that were searched last


class Settings(Struct, kw_only=True):
    version: int = CONFIG_VERSION
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    threads: Count | None = None
    shutdown_grace: Annotated[float, Meta(ge=0)] = 30
    ping_interval: Seconds = 45  # of silence in a stream, before a ping keeps proxies awake
    hung_after: Seconds = 300  # in one step, before /health calls the engine hung
    memory_budget: Size | None = None  # for all loaded models together
    log_format: Literal["text", "json"] = "text"
    count_only: bool = False
    ignored_tools: list[str] = []  # types of hosted tool that are left out, and not refused
    api_key: str | None = None
    api_key_file: str | None = None
    allow_anonymous: bool = False
    allowed_hosts: list[str] = []
    cors_origins: list[str] = []
    state_url: str | None = None  # Redis, for what replicas share
    data_dir: str | None = None  # for files, batches and the like; by default under `home`
    responses_on_disk: bool = False  # keep stored responses there too
    search_embedder: str | None = None  # of new vector stores; by default the first local one
    tls_cert: str | None = None
    tls_key: str | None = None
    home: str | None = None  # the asset store; by default the platform's data folder
    signers: str | None = None  # an allowed_signers file; only what they signed is then served
    audit_log: str | None = None
    audit_content: bool = False  # keep prompts and outputs in it
    cache_dir: str | None = None  # for quantised weights; by default the platform's cache folder
    cache_size: Size = Size(50_000_000_000)
    encodings: list[str] = []
    optional_encodings: list[str] = []
    tiktoken_dir: str | None = None
    tiktoken_url: str | None = None
    limits: Limits = field(default_factory=Limits)
    models: list[ModelSettings] = []
    keys: list[KeySettings] = []

    @property
    def models_and_drafters(self) -> list[ModelSettings]:
        return with_drafters(self.models)

    def own_url(self, host: str, port: int) -> str:
        """Where a client on this machine finds a server that listens there."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        scheme = "https" if self.tls_cert else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

"""Asks a running server, since flags and free memory decide what a config file cannot tell."""

import http.client
import os
import re
import ssl
from contextlib import closing
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from gateway.api.http.model_paths import in_path
from gateway.api.native.vllm import TokenizerInfo
from gateway.api.openai.models import Model, ModelList
from gateway.commands.env.quoting import KEY_VARIABLE
from gateway.contract.errors import GatewayError

T = TypeVar("T")

TIMEOUT_S = 30
NOT_GENERATORS = ("embedding", "reranking", "speech")  # kinds of model


class NoSettings(GatewayError):
    """The server could not be asked, or does not have what the client needs."""


class RunningServer:
    def __init__(self, url: str, key: str | None, certificate: str | None) -> None:
        """`certificate` is a file to trust beside the system's. `key` is sent only if needed."""
        self.url = _root_of(url)
        self.needs_key = False
        self._key, self._certificate = key, certificate
        self.models = self._get("/v1/models", ModelList).data

    def generator(self, name: str | None) -> Model:
        """By its name or an alias; by default the first."""
        suited = [model for model in self.models if model.kind not in NOT_GENERATORS]
        if not suited:
            raise NoSettings(f"{self.url} has no model that generates. Serve one.")
        model = self._get(f"/v1/models/{quote(os.fsencode(name))}", Model) if name else suited[0]
        if model.kind in NOT_GENERATORS:
            names = ", ".join(each.id for each in suited)
            raise NoSettings(f"{model.id} does not generate. Give --model one of: {names}.")
        return model

    def url_for(self, model: Model) -> str:
        """Under it, the routes that tokenize and complete know which model is meant."""
        return self.url + _path_for(model)

    def tokenizer_info(self, model: Model) -> TokenizerInfo:
        return self._get(f"{_path_for(model)}/tokenizer_info", TokenizerInfo)

    def _get(self, path: str, kind: type[T]) -> T:
        status, body = self._send(path)
        if status == 401 and self._key and not self.needs_key:
            self.needs_key = True
            status, body = self._send(path)
        if status == 401:
            raise NoSettings(f"{self.url} needs one of its own keys. Put it in {KEY_VARIABLE}.")
        try:
            if status == 200:
                return msgspec.json.decode(body, type=kind)
            message = msgspec.json.decode(body)["error"]["message"]
        except (msgspec.DecodeError, LookupError, TypeError) as error:
            raise NoSettings(
                f"{self.url}{path} answered {status}, and not as this version of inhouse does. "
                "Give the server's address with --url."
            ) from error
        raise NoSettings(f"{self.url} answered {status}: {message}")

    def _send(self, path: str) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self._key}"} if self.needs_key else {}
        try:
            with closing(self._connect()) as link:
                link.request("GET", urlsplit(self.url).path + path, headers=headers)
                response = link.getresponse()
                return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise NoSettings(
                f"No answer from {self.url} ({error}). Only a running server knows its window: "
                "start it with `inhouse serve`, or give its address with --url."
            ) from error
        except ValueError:  # its text would quote the header
            raise NoSettings(
                f"--url or {KEY_VARIABLE} holds a character that HTTP cannot carry. Remove it."
            ) from None

    def _connect(self) -> http.client.HTTPConnection:
        url = urlsplit(self.url)
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_S)
        context = ssl.create_default_context()
        if self._certificate:
            context.load_verify_locations(self._certificate)
        return http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_S, context=context)


def window_of(model: Model) -> int:
    if model.max_model_len is None:
        raise NoSettings(
            f"The window of {model.id} is not known, since an upstream serves it. Give it a "
            "`max_context` in the server's settings."
        )
    return model.max_model_len


def _path_for(model: Model) -> str:
    return "/models/" + quote(in_path(model.id))


def _root_of(url: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", url):
        raise NoSettings("--url must be like http://127.0.0.1:8000, with no key in it.")
    return url.rstrip("/").removesuffix("/v1")

"""One HTTP GET that gives up within seconds where there is no network."""

import re
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import Any

from huggingface_hub import constants
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # the Hub client's own

from gateway.contract.errors import AssetError

CONNECT_S = 6
READ_S = max(60, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # a caching mirror may fetch before it answers


class Unreachable(AssetError):
    """No connection could be made."""


class Interrupted(AssetError):
    """A connection broke; another try may go on from there."""


@contextmanager
def get(client: httpx.Client, url: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
    """The response, with its body still to be read."""
    try:
        with closing(_send(client, url, headers)) as response:
            yield response
    except OfflineModeIsEnabled as error:
        raise Unreachable("HF_HUB_OFFLINE is set, which forbids downloads. Unset it.") from error
    except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        raise AssetError(f"{shown(url)} is not a URL ({error}). Start it with https://.") from error
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, TimeoutError) as error:
        raise Unreachable(
            f"Cannot reach {shown(url)} ({error}). Check the network, and HTTPS_PROXY and "
            "SSL_CERT_FILE if your company has a proxy."
        ) from error
    except httpx.HTTPError as error:
        raise Interrupted(f"The download of {shown(url)} broke off ({error}).") from error


def shown(url: str) -> str:
    """Without the password that a mirror's URL may hold."""
    return re.sub(r"//[^/]*@", "//", url, count=1)


def _send(client: httpx.Client, url: str, headers: Mapping[str, str]) -> httpx.Response:
    """A connect timeout covers neither the name look-up nor trying each address in turn.

    So the request runs on a thread that is abandoned if it has not connected in time.
    """
    connected, result = threading.Event(), Future[httpx.Response]()

    def trace(event: str, info: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and info["request"].method == b"GET":
            connected.set()

    def send() -> None:
        try:
            timeout = httpx.Timeout(READ_S, connect=CONNECT_S)
            request = client.build_request(
                "GET", url, headers=headers, timeout=timeout, extensions={"trace": trace}
            )
            result.set_result(client.send(request, stream=True, follow_redirects=True))
        except Exception as error:
            result.set_exception(error)
        connected.set()

    threading.Thread(target=send, daemon=True).start()
    if not connected.wait(CONNECT_S):
        raise TimeoutError(f"no connection in {CONNECT_S} seconds")
    return result.result()

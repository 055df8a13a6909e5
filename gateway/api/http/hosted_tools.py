"""Tools that a vendor's own servers run, such as a web search. This one runs only file_search."""

import re

from gateway.api.http.exchange import Exchange
from gateway.contract.errors import unsupported

VERSION = re.compile(r"_\d{4}_?\d\d_?\d\d\Z")  # as in web_search_20250305
MAX_KINDS = 16  # since each is named in a header
PLAIN_TYPE = re.compile(r"[\w.-]{1,64}", re.ASCII)  # fit for a header


class HostedTools:
    """One request's. Those that it leaves out are named in a header of the reply."""

    def __init__(self, exchange: Exchange) -> None:
        self._listed = {each.lower() for each in exchange.service.settings.ignored_tools}
        self._left_out = exchange.caller.ignored_tools

    def is_ignored(self, kind: str) -> bool:
        family = VERSION.sub("", kind[:64])
        spellings = {kind, family, family.removesuffix("_preview")}
        return bool(PLAIN_TYPE.fullmatch(kind) and self._listed & spellings)

    def leave_out_or_refuse(self, kind: str, param: str) -> None:
        if not self.is_ignored(kind):
            family = VERSION.sub("", kind[:64])
            raise unsupported(
                param,
                f"this server hosts no '{kind[:64]}' tool. Offer one that the client runs, or have "
                f"the operator add '{family}' to the setting ignored_tools",
            )
        self.leave_out(kind)

    def leave_out(self, kind: str) -> None:
        if kind not in self._left_out:
            if len(self._left_out) == MAX_KINDS:
                raise unsupported(
                    "tools", f"it has over {MAX_KINDS} types of hosted tool; send fewer"
                )
            self._left_out.append(kind)

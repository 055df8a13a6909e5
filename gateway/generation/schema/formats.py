"""The values of a string's `format` that are known, as patterns."""

HEX = "[0-9a-fA-F]"

LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
LATE_DAY = "(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
DAY = rf"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|{LATE_DAY})"
DATE = rf"(?:\d{{4}}-{DAY}|{LEAP_YEAR}-02-29)"
MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
TIME = rf"{MINUTE}:(?:[0-5]\d|60)(?:\.\d+)?(?:[zZ]|[+-]{MINUTE})"
SECONDS = r"\d+(?:\.\d+)?S"
HOURS = rf"T(?:\d+H(?:\d+M)?(?:{SECONDS})?|\d+M(?:{SECONDS})?|{SECONDS})"
DURATION = rf"P(?:\d+W|{HOURS}|(?:\d+Y(?:\d+M)?(?:\d+D)?|\d+M(?:\d+D)?|\d+D)(?:{HOURS})?)"

LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
HOSTNAME = rf"{LABEL}(?:\.{LABEL})*"
OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
IPV4 = rf"(?:{OCTET}\.){{3}}{OCTET}"
WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
EMAIL = rf"{WORD}(?:\.{WORD})*@(?:{HOSTNAME}|\[{IPV4}\])"


def _ipv6() -> str:
    """Eight groups, or up to seven with `::` for the rest."""
    group = f"{HEX}{{1,4}}"
    forms = [f"(?:{group}:){{7}}{group}", f"(?:{group}:){{7}}:", rf"::(?:[fF]{{4}}:)?{IPV4}"]
    for before in range(7):
        head = f"(?:{group}:){{{before}}}" if before else ":"
        forms.append(f"{head}:(?:{group}(?::{group}){{0,{6 - before}}})?")
    return f"(?:{'|'.join(forms)})"


def _uri() -> str:
    def any_of(more: str) -> str:
        return rf"(?:[\w.~!$&'()*+,;={more}-]|%{HEX}{HEX})"

    authority = rf"//(?:{any_of(':')}*@)?(?:\[[0-9a-fA-F:.]+\]|{any_of('')}*)(?::\d*)?"
    path = f"{authority}(?:/{any_of(':@/')}*)?|/?(?:{any_of(':@')}{any_of(':@/')}*)?"
    return rf"[a-zA-Z][a-zA-Z0-9+.-]*:(?:{path})(?:\?{any_of(':@/?')}*)?(?:#{any_of(':@/?')}*)?"


def _uuid(version: str = HEX, variant: str = HEX) -> str:
    return f"{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}"


FORMATS = {
    name: f"^(?:{pattern})$"
    for name, pattern in {
        "date": DATE,
        "time": TIME,
        "date-time": f"{DATE}[tT]{TIME}",
        "duration": DURATION,
        "email": EMAIL,
        "hostname": HOSTNAME,
        "ipv4": IPV4,
        "ipv6": _ipv6(),
        "uri": _uri(),
        "uuid": _uuid(),
        **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "12345678"},
    }.items()
}
# Any string has the form of these.
FREE_FORMATS = {"path", "file-path", "directory-path", "binary", "password", "unknown"}

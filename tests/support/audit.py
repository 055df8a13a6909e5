"""An audit log, as its reader sees it."""

import json


def audited(log, content=True):
    """The lines for the top of a config file."""
    return f"audit_log = '{log}'\naudit_content = {str(content).lower()}\n"


def records_in(log):
    return [json.loads(line) for line in log.read_bytes().splitlines()]


def id_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-request-id"]

"""Check the store, the configured assets and the machine. Exits with 1 if a check fails."""

import argparse
import json

from gateway.settings import load_settings
from gateway.settings.errors import SettingsError

REPORT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="as for `inhouse serve`")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    from dataclasses import asdict

    from gateway.commands.doctor import Finding, examine

    try:
        results = examine(load_settings(args.config, args.models))
    except SettingsError as error:
        results = iter([Finding("settings", "failed", str(error))])
    findings = []
    for finding in results:
        findings.append(finding)
        if not args.json:
            message = finding.message.replace("\n", "\n" + " " * 9)
            print(f"{finding.status:8} {finding.subject}: {message}", flush=True)
    is_sound = all(finding.status != "failed" for finding in findings)
    if args.json:
        checks = [asdict(finding) for finding in findings]
        print(json.dumps({"version": REPORT_VERSION, "ok": is_sound, "checks": checks}, indent=2))
    return 0 if is_sound else 1

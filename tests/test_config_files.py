"""The dashboard, the alert rules and the docs agree with the code."""

import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gateway.api.openai import batches, conversations, files, uploads
from gateway.api.openai.vector_stores import stores
from gateway.server.app import ROUTES
from gateway.settings import schema

ROOT = Path(__file__).parents[1]
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}


def test_the_dashboard_and_the_alerts_name_only_real_metrics(server):
    server.chat(model="tiny")
    families = list(text_string_to_metric_families(server.http.get("/metrics").text))
    real = {f.name + suffix for f in families for suffix in SUFFIXES.get(f.type, [""])}
    labels = {label for f in families for sample in f.samples for label in sample.labels}
    panels = json.loads((ROOT / "config/grafana.json").read_text())["panels"]
    [group] = yaml.safe_load((ROOT / "config/alerts.yaml").read_text())["groups"]
    queries = " ".join(
        each["expr"] for each in [*group["rules"], *(t for p in panels for t in p["targets"])]
    )
    named = set(re.findall(r"\b(?:inhouse|process)_\w+", queries))
    assert len(named) > 15
    assert named <= real
    assert set(re.findall(r"(\w+)(?:=|=~|!=|!~)\"", queries)) <= labels | {"job"}


def test_metrics_count_what_happened(server):
    watched = {
        "requests_total": {"route": "/v1/completions", "status": "200"},
        "tokens_total": {"kind": "completion"},
        "first_token_seconds_count": {},
        "queue_seconds_count": {},
    }
    before = [server.metric(name, model="strict", **labels) for name, labels in watched.items()]
    server.complete(model="strict", max_tokens=7, ignore_eos=True)
    after = [server.metric(name, model="strict", **labels) for name, labels in watched.items()]
    assert [b - a for a, b in zip(before, after, strict=True)] == [1, 7, 1, 1]
    assert server.metric("load_seconds_count", kind="encoding", name="cl100k_base") == 1


def test_openapi_describes_every_route(server):
    described = server.http.get("/openapi.json").json()["paths"]
    routes = {
        (re.sub(r":\w+}", "}", path), method.lower())
        for handler in ROUTES
        for path in handler.paths
        for method in handler.http_methods
    }
    assert {(path, method) for path, methods in described.items() for method in methods} == routes


@pytest.mark.parametrize(
    "struct", [schema.Settings, schema.ModelSettings, schema.Limits, schema.KeySettings]
)
def test_every_setting_is_documented(struct):
    page = (ROOT / "docs/settings.md").read_text()
    names = [
        field.name for field in msgspec.structs.fields(struct) if field.name not in schema.DERIVED
    ]
    assert [name for name in names if not re.search(rf"[`\[.]{name}[`\]]", page)] == []


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for page in pages:
        for target, _, anchor in (
            t.partition("#") for t in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ], page.name


def test_the_kubernetes_example_runs_no_replicas_that_share_nothing():
    deployment = yaml.safe_load((ROOT / "config/kubernetes/deployment.yaml").read_text())
    assert deployment["spec"]["replicas"] == 1 or "INHOUSE_STATE_URL" in str(deployment)
    replicas = yaml.safe_load((ROOT / "config/kubernetes/replicas.yaml").read_text())
    assert replicas["spec"]["replicas"] == 0 and "INHOUSE_DATA_DIR" not in str(replicas)


def test_each_example_has_a_data_dir_and_sends_its_routes_to_one_replica():
    for name in ("compose.yaml", "inhouse.service", "kubernetes/deployment.yaml"):
        assert "INHOUSE_DATA_DIR" in (ROOT / "config" / name).read_text()
    kept = [*files.ROUTES, *uploads.ROUTES, *batches.ROUTES, *stores.ROUTES, *conversations.ROUTES]
    roots = {path.split("/")[2] for handler in kept for path in handler.paths}
    in_nginx = re.search(r"\^/v1/\((.*?)\)", (ROOT / "config/nginx.conf").read_text())[1]
    [rule] = yaml.safe_load((ROOT / "config/kubernetes/ingress.yaml").read_text())["spec"]["rules"]
    in_ingress = {each["path"][4:] for each in rule["http"]["paths"] if "inhouse-data" in str(each)}
    assert set(in_nginx.split("|")) == in_ingress == roots

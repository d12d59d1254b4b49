"""The image, the compose files and the Kubernetes manifests, as far as they can be checked without an engine."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import typer
import yaml

from mastwatch.cli import build_app
from mastwatch.config import Settings, load_settings
from mastwatch.server.access.identity import check_exposure
from mastwatch.server.reload import check_detectors
from tests.deploy.shipped import DEPLOY, output_of, read_yaml
from tests.deploy.stack import haproxy_command
from tests.support.programs import ROOT, free_port, require_program
from tests.support.service import serve

TOKENS = {
    "MASTWATCH_INGEST_TOKEN": "token-for-sending",
    "MASTWATCH_API_TOKEN": "token-for-reading",
    "MASTWATCH_METRICS_TOKEN": "token-for-scraping",
}
CLUSTER_URLS = {
    "MASTWATCH_DATABASE_URL": "postgresql://mastwatch:dummy@postgres/mastwatch",
    "MASTWATCH_CLUSTER__BROKER_URL": "rabbitmq-stream://mastwatch:dummy@rabbitmq:5552",
}
STACKS = {"compose.yaml": {"mastwatch": "single"}} | {
    "compose.cluster.yaml": {f"{role}-{number}": role for role in ("receiver", "worker") for number in (1, 2)}
}


def instructions(name):
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


IMAGE_ENV = dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))
IMAGE_COMMAND = json.loads(instructions("CMD")[0])


def parse(arguments):
    """Raise if the command line is not one of mastwatch's. Nothing is run."""
    name, *flags = arguments
    typer.main.get_command(build_app(name)).commands[name].make_context(name, flags)


def settings_in(environment, config_folder):
    """Return the settings that the image would start with. `config_folder` is mounted on /etc/mastwatch."""
    environment = {name: value for name, value in (IMAGE_ENV | environment).items() if name != "PATH"}
    for name in environment:
        # The service ignores a variable that it does not know.
        section = Settings
        for key in name.removeprefix("MASTWATCH_").lower().split("__"):
            assert key in section.model_fields, f"{name} is no setting"
            section = section.model_fields[key].annotation
    config = Path(environment["MASTWATCH_CONFIG"]).relative_to("/etc/mastwatch")
    with mock.patch.dict(os.environ, environment):
        settings = load_settings(config_folder / config)
    check_exposure(settings)
    check_detectors(settings.detection)
    return settings


def test_the_image_runs_the_service_as_a_numbered_user_that_is_not_root():
    assert json.loads(instructions("ENTRYPOINT")[0]) == ["mastwatch"]
    parse(IMAGE_COMMAND)
    assert int(instructions("USER")[-1]) > 0
    assert set(map(int, instructions("EXPOSE")[0].split())) == {Settings().port, Settings().grpc_port}


def test_the_build_sees_the_files_that_it_copies_and_no_others():
    copied = {name for line in instructions("COPY") if "--from" not in line for name in line.split()[:-1]}
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in ignored
    assert copied == {line[1:] for line in ignored if line.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def test_the_health_check_needs_no_token_and_fails_without_the_service(tmp_path):
    _, *check = json.loads(instructions("HEALTHCHECK")[0].partition(" CMD ")[2])
    port = free_port()
    command = [sys.executable, *(word.replace(":4318/", f":{port}/") for word in check)]
    assert command[1:] != check
    with serve(tmp_path, env=TOKENS, port=port):
        output_of(*command, env={})
    with pytest.raises(AssertionError, match="Connection refused"):
        output_of(*command, env={})


def compose(name, folder, **variables):
    # It needs no engine, and must not find the machine's, nor a developer's deploy/.env.
    nowhere = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/none.sock"}
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "demo", "-f", DEPLOY / name]
    return json.loads(output_of(*command, "config", "--format", "json", env=nowhere | variables))


def mounts(service):
    return {mount["target"]: Path(mount["source"]) for mount in service.get("volumes", []) if mount["type"] == "bind"}


@pytest.mark.parametrize("variables", [{}, TOKENS | {"MASTWATCH_JUDGE__ENABLED": "true"}], ids=["bare", "tokens"])
@pytest.mark.parametrize("name", STACKS)
def test_compose_starts_mastwatch_with_settings_that_it_accepts(tmp_path, name, variables):
    stack = compose(name, tmp_path, **variables)
    services = stack["services"]
    for node, role in STACKS[name].items():
        parse(services[node].get("command") or IMAGE_COMMAND)
        settings = settings_in(services[node]["environment"], mounts(services[node])["/etc/mastwatch"])
        assert settings.cluster.role == role
        assert settings.judge.enabled == bool(variables)
        assert {node, "mastwatch"} <= set(settings.allowed_hosts)
        urls = [settings.alertmanager, *([settings.database_url, settings.cluster.broker_url] * (role != "single"))]
        assert {urlsplit(url.get_secret_value()).hostname for url in urls} <= services.keys()
        if variables:
            assert settings.metrics_token.get_secret_value() == stack["configs"]["metrics-token"]["content"]
            assert settings.ingest_token.get_secret_value() == services["demo"]["environment"]["MASTWATCH_INGEST_TOKEN"]


@pytest.mark.parametrize("name", STACKS)
def test_compose_runs_a_demo_that_mastwatch_has(tmp_path, name):
    demo = compose(name, tmp_path)["services"]["demo"]
    parse(demo["command"])
    assert demo["profiles"] == ["demo"]


@pytest.mark.parametrize("name", STACKS)
def test_compose_wires_the_stack_and_publishes_only_on_loopback(tmp_path, name):
    services = compose(name, tmp_path)["services"]
    assert all(source.exists() for service in services.values() for source in mounts(service).values())
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert sorted((port["host_ip"], port["published"]) for port in ports) == [
        ("127.0.0.1", port) for port in ("3000", "4317", "4318", "9090", "9093")
    ]

    scraper = mounts(services["prometheus"])
    [scraped] = read_yaml(scraper["/etc/prometheus/targets.yml"])
    assert scraped["targets"] == [f"{node}:4318" for node in STACKS[name]]
    [manager] = read_yaml(scraper["/etc/prometheus/prometheus.yml"])["alerting"]["alertmanagers"]
    assert manager["static_configs"] == [{"targets": ["alertmanager:9093"]}]

    grafana = mounts(services["grafana"])
    [source] = read_yaml(grafana["/etc/grafana/provisioning/datasources"] / "prometheus.yaml")["datasources"]
    assert source["url"] == "http://prometheus:9090"
    [provider] = read_yaml(grafana["/etc/grafana/provisioning/dashboards"] / "mastwatch.yaml")["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (grafana[provider["options"]["path"]] / home.relative_to(provider["options"]["path"])).exists()


def test_haproxy_accepts_its_config(tmp_path):
    command = haproxy_command(tmp_path, free_port(), [(free_port(), free_port()) for _ in range(2)])
    output_of(*command, "-c", "-dW")


def kustomize(name):
    built = output_of(require_program("kubectl"), "kustomize", DEPLOY / "kubernetes" / name, env={})
    return list(yaml.safe_load_all(built))


def of_kind(kind, manifests):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def environment_of(pod):
    [container] = pod["spec"]["containers"]
    fields = {f"metadata.labels['{name}']": value for name, value in pod["metadata"]["labels"].items()}
    return {
        variable["name"]: variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        for variable in container["env"]
    }


@pytest.mark.parametrize("version", ["1.28", "1.35"])
@pytest.mark.parametrize("variant", ["single", "cluster"])
def test_the_manifests_fit_the_kubernetes_schemas(variant, version):
    manifests = kustomize(variant)
    assert {kubernetes_validate.validate(manifest, version, strict=True) for manifest in manifests} == {version}


@pytest.mark.parametrize(
    ("variant", "secret", "roles"),
    [("single", TOKENS, ["single"]), ("cluster", TOKENS | CLUSTER_URLS, ["receiver", "worker"])],
    ids=["single", "cluster"],
)
def test_each_pod_starts_with_settings_that_mastwatch_accepts(tmp_path, variant, secret, roles):
    manifests = kustomize(variant)
    [config], [service] = of_kind("ConfigMap", manifests), of_kind("Service", manifests)
    [monitor] = of_kind("PodMonitor", kustomize("monitoring"))
    for name, text in config["data"].items():
        (tmp_path / name).write_text(text)

    for deployment, role in zip(of_kind("Deployment", manifests), roles, strict=True):
        pod = deployment["spec"]["template"]
        [container], labels = pod["spec"]["containers"], pod["metadata"]["labels"]
        parse(container.get("args", IMAGE_COMMAND))
        settings = settings_in(secret | environment_of(pod), tmp_path)
        assert settings.cluster.role == role
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert ports == {"http": settings.port, "grpc": settings.grpc_port}
        assert {"name": "config", "configMap": {"name": config["metadata"]["name"]}} in pod["spec"]["volumes"]
        assert (service["spec"]["selector"].items() <= labels.items()) == (role != "worker")
        assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
        assert labels[monitor["spec"]["jobLabel"]] == "mastwatch"
        assert (
            monitor["spec"]["podMetricsEndpoints"][0]["authorization"]["credentials"]["key"]
            == "MASTWATCH_METRICS_TOKEN"
        )


def test_the_collector_snippet_defines_what_it_uses_and_replaces_nothing_of_the_users():
    snippet = read_yaml(DEPLOY / "collector.yaml")
    pipelines = snippet["service"]["pipelines"]
    assert set(pipelines) == {"traces/mastwatch", "logs/mastwatch"}
    for kind in ("processors", "exporters"):
        assert {name for pipeline in pipelines.values() for name in pipeline[kind]} == set(snippet[kind])
        assert all(name.endswith("/mastwatch") for name in snippet[kind])

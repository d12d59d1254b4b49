"""The shipped Prometheus, Alertmanager and HAProxy configuration, on loopback and with its timings shortened."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from tests.deploy.shipped import DEPLOY
from tests.support.programs import eventually, free_port, require_program
from tests.support.service import receiver

API_TOKEN = "token-for-reading"
METRICS_TOKEN = "token-for-scraping"


def _edit(path, pattern, replacement):
    text, found = re.subn(pattern, replacement, path.read_text())
    assert found, f"{path.name} no longer has {pattern}"
    path.write_text(text)


class Server:
    def __init__(self, process, url, log_path):
        self.process = process
        self.url = url
        self.log_path = log_path
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=30)

    def answers(self, path):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return self.http.get(path).is_success
        except httpx.TransportError:
            return False


class Prometheus(Server):
    def query(self, query, kind="query", **times):
        answer = self.http.post(f"/api/v1/{kind}", data={"query": query, **times}).json()
        assert answer["status"] == "success", f"{answer['error']} in {query}"
        return answer["data"]["result"]

    def value(self, query):
        found = self.query(query)
        return float(found[0]["value"][1]) if found else None


class Alertmanager(Server):
    """`pagerduty` and `slack` stand in for the real ones."""

    def alerts(self, **labels):
        active = self.http.get("/api/v2/alerts").raise_for_status().json()
        return [alert for alert in active if labels.items() <= alert["labels"].items()]

    def events(self, service):
        return [body for body in self.pagerduty.bodies if f" {service} " in body["payload"]["summary"] + " "]

    def actions(self, service):
        return [body["event_action"] for body in self.events(service)]

    def messages(self, service):
        attachments = [body["attachments"][0] for body in self.slack.bodies]
        return [attachment for attachment in attachments if f" {service} " in attachment["title"] + " "]


@contextmanager
def _started(kind, folder, command, url, ready_path):
    log_path = folder / "log"
    with log_path.open("wb") as log, subprocess.Popen(command, cwd=folder, stderr=log) as process:
        server = kind(process, url, log_path)
        try:
            eventually(lambda: server.answers(ready_path), 60)
            yield server
        finally:
            server.http.close()
            process.kill()


def _running(kind, folder, *command):
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--web.listen-address={address}", f"--web.external-url=http://{address}"]
    return _started(kind, folder, [*command, *flags], f"http://{address}", "/-/ready")


@contextmanager
def alertmanager(folder, group_interval="1s"):
    program = require_program("prometheus-alertmanager", "alertmanager")
    shutil.copytree(DEPLOY / "alertmanager", folder, ignore=shutil.ignore_patterns("secrets"))
    with receiver() as pagerduty, receiver() as slack:
        (folder / "pagerduty-routing-key").write_text("dummy-routing-key")
        (folder / "slack-webhook-url").write_text(slack.url)
        config = folder / "alertmanager.yml"
        _edit(config, r"\A", f"global:\n  pagerduty_url: {pagerduty.url}\n")
        _edit(config, "/etc/alertmanager/secrets", str(folder))
        # Flushing so often is the hard case: any moment in which a second notification could go out is taken.
        _edit(config, "group_interval: 5m", f"group_interval: {group_interval}")
        flags = [f"--config.file={config}", f"--storage.path={folder / 'data'}", "--cluster.listen-address="]
        with _running(Alertmanager, folder, program, *flags) as server:
            server.pagerduty, server.slack = pagerduty, slack
            yield server


@contextmanager
def prometheus(folder, alerts_to, jobs):
    """`jobs` gives the URLs of each installation's processes. Yields once all have been scraped."""
    program = require_program("prometheus")
    shutil.copytree(DEPLOY / "prometheus", folder)
    targets = [
        {"targets": [url.removeprefix("http://") for url in urls], "labels": {"job": job}} for job, urls in jobs.items()
    ]
    (folder / "targets.yml").write_text(json.dumps(targets))
    (folder / "metrics-token").write_text(METRICS_TOKEN)
    config = folder / "prometheus.yml"
    _edit(config, "alertmanager:9093", alerts_to.url.removeprefix("http://"))
    _edit(config, "_interval: 15s", "_interval: 2s")
    _edit(folder / "rules/recording.yml", "interval: 30s", "interval: 2s")
    _edit(folder / "rules/alerts.yml", " for: 30s", " for: 4s")
    _edit(folder / "rules/alerts.yml", "keep_firing_for: 2m", "keep_firing_for: 6s")
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}"]
    with _running(Prometheus, folder, program, *flags) as server:
        eventually(lambda: server.value("sum(up)") == sum(map(len, jobs.values())), 60, 0.3)
        yield server


def haproxy_command(folder, port, receivers):
    """Return the command for the shipped config. `receivers` gives each one's HTTP and gRPC ports, on loopback."""
    program = require_program("haproxy", folders=["/usr/sbin"])
    folder.mkdir(exist_ok=True)
    config = Path(shutil.copy(DEPLOY / "haproxy.cfg", folder))
    # No name is left to look up, and no test may ask the machine's name server.
    _edit(config, "parse-resolv-conf", f"nameserver unused 127.0.0.1:{free_port()}")
    _edit(config, "bind :4318", f"bind 127.0.0.1:{port}")
    _edit(config, "bind :4317", f"bind 127.0.0.1:{free_port()}")
    for number, (http, grpc) in enumerate(receivers, 1):
        _edit(config, f"receiver-{number}:4318", f"127.0.0.1:{http} port {http}")
        _edit(config, f"receiver-{number}:4317", f"127.0.0.1:{grpc} port {http}")
    _edit(config, " port 4318 resolvers", " resolvers")
    return [program, "-f", str(config)]


@contextmanager
def haproxy(folder, receivers):
    """Yield the URL that senders use."""
    port = free_port()
    command = haproxy_command(folder, port, [(httpx.URL(node.url).port, node.grpc_port) for node in receivers])
    with _started(Server, folder, command, f"http://127.0.0.1:{port}", "/readyz") as server:
        yield server.url


class Pipelines(ExitStack):
    """Hooked processes, each of whose runs stay open until `finish`."""

    def __init__(self):
        super().__init__()
        self._processes = {}

    def start(self, url, service, *runs, release="v1", tool="get_order"):
        """`runs` names each run's behaviour: see pipeline.py."""
        command = [sys.executable, str(Path(__file__).with_name("pipeline.py")), url, service, release, tool, *runs]
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        self._processes.setdefault(service, []).append(process)

    def finish(self, *services):
        processes = [process for service in services for process in self._processes.pop(service)]
        for process in processes:
            process.stdin.close()
        assert [process.wait(60) for process in processes] == [0] * len(processes)

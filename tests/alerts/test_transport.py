import socket
import time
from email.utils import formatdate

import pytest

from mastwatch.alerts.alert import trial_alert
from mastwatch.alerts.formats import Notification
from mastwatch.alerts.targets import configured_targets
from mastwatch.alerts.transport import SendResult
from mastwatch.config import ConfigError, load_settings
from tests.alerts.support import scripted_receiver


def post(**settings):
    [target] = configured_targets(load_settings(**settings))
    return target.post(Notification.of(trial_alert("t", "http://localhost", 0)))


@pytest.mark.parametrize(
    ("header", "pause"), [("30", 30), (600, 600), ("-5", 0), ("soon", 0), ("nan", 0), ("99999999", 3600)]
)
def test_retry_after_is_read_as_seconds_or_as_a_date(header, pause):
    header = formatdate(time.time() + header, usegmt=True) if isinstance(header, int) else header
    with scripted_receiver(lambda _: (429, {"Retry-After": header})) as hook:
        assert post(webhook=hook.url).pause == pytest.approx(pause, rel=0.1)


def test_replicas_answer_as_one():
    with scripted_receiver() as first, scripted_receiver() as second:
        urls = f"{first.url}/ , {second.url}/api/v2/alerts"
        assert post(alertmanager=urls) == SendResult()
        assert [path for path, _, _ in first.heard + second.heard] == ["/api/v2/alerts"] * 2
        second.answer = lambda _: (503, {})
        assert post(alertmanager=urls) == SendResult(missed="it answered 503")
        first.answer = lambda _: (400, {})
        assert post(alertmanager=urls) == SendResult("it answered 503", "receiver")


def test_a_headless_name_reaches_each_of_its_addresses(monkeypatch):
    look_up = socket.getaddrinfo

    def two_pods(host, *rest, **options):
        addresses = ["127.0.0.1", "127.0.0.2"] if host == "pods.test" else [host]
        return [found for address in addresses for found in look_up(address, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", two_pods)
    with scripted_receiver() as first, scripted_receiver(address=("127.0.0.2", first.server_port)) as second:
        assert post(alertmanager=f"dns+http://me:a,b@pods.test:{first.server_port}") == SendResult()
    for [(_, headers, _)] in (first.heard, second.heard):
        assert (headers["Host"], headers["Authorization"]) == (f"pods.test:{first.server_port}", "Basic bWU6YSxi")


@pytest.mark.parametrize("urls", ["a:9093", "http://a:9093,b:9093", "http://a,b", "http://a,ftp://b", "dns+a", [], ","])
def test_a_replica_that_is_no_url_stops_start_up(urls):
    with pytest.raises(ConfigError, match="alertmanager: must be an http"):
        load_settings(alertmanager=urls)

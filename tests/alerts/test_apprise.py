"""The real Apprise, writing to stand-ins for a mail server, Discord and Teams on loopback."""

import email
import email.policy
import json
import ssl
import sys

import pytest
import trustme
from aiosmtpd.controller import Controller
from apprise.plugins.discord import NotifyDiscord

from mastwatch.alerts.formats import Notification
from mastwatch.alerts.targets import configured_targets
from mastwatch.config import ConfigError, load_settings
from tests.alerts.support import delivering, live_rig, on_sqlite, scripted_receiver
from tests.support.programs import eventually, free_port
from tests.support.traffic import Script

pytestmark = on_sqlite

MARKUP = "@everyone <@123> <b>bold</b> [click](https://other.test/x)"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def looping(rig):
    rig.send(Script(MARKUP).stuck())
    return Notification.of(rig.alerts()[0])


def post(url, notification):
    [target] = configured_targets(load_settings(apprise=url))
    return target.post(notification)


def assert_plain(text):
    assert "get_order" in text
    assert "http://127.0.0.1:4318/runs/" in text
    assert [markup for markup in ("@everyone", "<@123>", "<b>", "](https", "https://other") if markup in text] == []


def test_e_mail(looping):
    class Inbox(list):
        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    inbox, port = Inbox(), free_port()
    server = Controller(inbox, hostname="127.0.0.1", port=port, server_hostname="localhost")
    server.start()
    try:
        url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&mode=insecure&from=watch@example.test&to=team@example.test"
        assert post(url, looping).error is None
    finally:
        server.stop()
    assert (inbox[0]["to"], inbox[0]["subject"]) == (
        "team@example.test",
        "[FIRING: 1] MastwatchRunLooping shop get_order",
    )
    assert_plain(inbox[0].get_body().get_content())


def test_discord(looping, monkeypatch):
    with scripted_receiver(lambda _: (204, {})) as server:
        monkeypatch.setattr(NotifyDiscord, "notify_url", server.url)
        assert post(f"discord://{'1' * 18}/{'t' * 68}", looping).error is None
    assert_plain(json.loads(server.heard[0][2])["content"])


def test_teams(looping, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with scripted_receiver(lambda _: (202, {}), tls=tls) as server:
        assert post(f"workflows://127.0.0.1:{server.server_port}/flow/signature", looping).error is None
    [card] = json.loads(server.heard[0][2])["attachments"]
    text = " ".join(block.get("text", "") for block in card["content"]["body"])
    assert_plain(text)
    assert "[Open in mastwatch](http://127.0.0.1:4318/runs/" in text


def test_one_url_that_fails_is_retried_without_repeating_the_others(store, caplog):
    answers = iter([500])
    with scripted_receiver() as steady, scripted_receiver(lambda _: (next(answers, 200), {})) as flaky:
        urls = [f"json://user:hunter2@127.0.0.1:{server.server_port}" for server in (steady, flaky)]
        rig = live_rig(store, webhook=None, apprise=urls)
        with delivering(rig):
            rig.send(Script("a").stuck())
            eventually(lambda: len(flaky.heard) == 2)
    assert [json.loads(body)["type"] for _, _, body in steady.heard] == ["failure"]
    assert "hunter2" not in caplog.text


def test_start_up_says_what_is_missing(store, monkeypatch):
    with pytest.raises(ConfigError, match="does not understand the URL of the target apprise-1"):
        live_rig(store, apprise="nosuchservice://127.0.0.1")
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ConfigError, match="`apprise` extra"):
        live_rig(store, apprise="json://127.0.0.1:9")

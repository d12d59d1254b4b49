"""Single sign-on, behind a real HAProxy that checks passwords and passes on the user and groups."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from mastwatch.config import ConfigError, load_settings
from tests.support.pages import Page
from tests.support.programs import eventually, free_port, require_program
from tests.support.service import serve
from tests.support.tenants import ADMIN, bearer, looping_run
from tests.support.traffic import request

# The proxy connects from a loopback address of its own, so that the test's direct requests are not from a proxy.
PROXY_ADDRESS = "127.0.0.2"
CONFIG = f"""
api_token = "{ADMIN}"

[sso]
proxies = ["{PROXY_ADDRESS}"]
sign_out_url = "/oauth2/sign_out"
groups = [
    {{ name = "red", role = "operator", services = ["red-*"] }},
    {{ name = "reviewers", role = "viewer", services = ["*"] }},
]
"""
HAPROXY = """
userlist people
    user ana insecure-password secret
    user bo insecure-password secret
    user cy insecure-password secret

listen web
    mode http
    bind 127.0.0.1:{port}
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    option forwardfor
    http-request auth unless {{ http_auth(people) }}
    http-request set-header X-Forwarded-Email %[http_auth_user]@example.com
    http-request set-header X-Forwarded-Groups staff
    http-request set-header X-Forwarded-Groups staff,red if {{ http_auth_user -m str ana bo }}
    http-request add-header X-Forwarded-Groups reviewers if {{ http_auth_user -m str bo }}
    server mastwatch {upstream} source {source}
"""
CLAIM = {"x-forwarded-email": "bo@example.com", "x-forwarded-groups": "reviewers"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("sso"), config=CONFIG, headers=bearer(ADMIN)) as running:
        running.ids = {}
        for team, word in (("red", "quince"), ("blue", "damson")):
            run, spans = looping_run(f"{team}-shop", word)
            running.export(request(spans))
            running.ids[team] = run.id
        eventually(lambda: len(running.pages()) == 2)
        yield running


@pytest.fixture(scope="module")
def person(service):
    port, config = free_port(), service.log_path.with_name("haproxy.cfg")
    config.write_text(HAPROXY.format(port=port, upstream=service.url.removeprefix("http://"), source=PROXY_ADDRESS))
    command = [require_program("haproxy", folders=["/usr/sbin"]), "-db", "-f", config]
    with (
        subprocess.Popen(command) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):

        def listening():
            with suppress(httpx.TransportError):
                return http.get("/").status_code == 401

        try:
            eventually(listening)
            yield lambda name, method, path, **options: http.request(method, path, auth=(name, "secret"), **options)
        finally:
            process.terminate()


def test_groups_decide_what_a_person_sees(person):
    def services(name, **options):
        return {run["service"] for run in person(name, "GET", "/api/v1/runs", **options).json()["runs"]}

    assert services("ana") == services("ana", headers=CLAIM) == {"red-shop"}
    assert services("bo") == {"red-shop", "blue-shop"}
    refused = person("cy", "GET", "/", headers={"accept": "text/html"})
    assert (refused.status_code, "cy@example.com has: no role" in Page(refused).text) == (403, True)


def test_a_person_may_act_on_fewer_services_than_they_read(person, service):
    red, blue = (Page(person("bo", "GET", f"/runs/{service.ids[team]}")) for team in ("red", "blue"))
    assert "Signed in as bo@example.com : operator of red-*; viewer of every service" in red.text
    assert red.link("Sign out").endswith("/oauth2/sign_out")
    assert (red.ids("stop"), blue.ids("stop")) == (["stop"], [])

    assert person("bo", "POST", f"/api/v1/runs/{service.ids['blue']}/stop").status_code == 404
    from_another_site = {"sec-fetch-site": "cross-site"}
    assert person("bo", "POST", f"/api/v1/runs/{service.ids['red']}/stop", headers=from_another_site).status_code == 403
    assert person("bo", "POST", f"/api/v1/runs/{service.ids['red']}/stop").status_code == 202
    (entry,) = service.listing("audit")
    assert (entry["actor"], entry["via"], entry["action"]) == ("bo@example.com", "sso", "run.stop")


def test_the_headers_count_only_from_the_proxy(service):
    def status(address, headers):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=address), trust_env=False) as http:
            return http.get(f"{service.url}/api/v1/runs", headers=headers).status_code

    assert status(PROXY_ADDRESS, CLAIM) == 200
    assert status("127.0.0.1", CLAIM) == status("127.0.0.1", CLAIM | {"x-forwarded-for": PROXY_ADDRESS}) == 401
    assert status(PROXY_ADDRESS, {}) == status(PROXY_ADDRESS, [*CLAIM.items(), ("x-forwarded-email", "ana")]) == 401
    assert status(PROXY_ADDRESS, CLAIM | {"host": "rebound.test"}) == 403


@pytest.mark.parametrize(
    ("sso", "reason"),
    [
        ({"proxies": ["10.0.0.5"]}, "needs both"),
        ({"proxies": ["proxy.internal"]}, "sso.proxies"),
        ({"proxies": ["0.0.0.0/0"], "groups": [{"name": "a", "role": "viewer", "services": ["*"]}]}, "every address"),
        ({"proxies": ["10.0.0.5"], "groups": [{"name": "a", "role": "viewer"}]}, "services"),
    ],
)
def test_an_unsafe_or_incomplete_table_is_refused(sso, reason):
    with pytest.raises(ConfigError, match=reason):
        load_settings(sso=sso)

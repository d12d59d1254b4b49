"""With a team's token, the review commands print what they would from a store that held only that team's runs."""

import json
import time
from contextlib import closing

import pytest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.server.api.recordings import EVENTS_PER_RESPONSE
from mastwatch.store import Store
from mastwatch.store.database import STORE_FILE
from tests.support.pages import group
from tests.support.rig import Rig
from tests.support.service import serve
from tests.support.tenants import bearer, create_token
from tests.support.traffic import Script


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory):
    """Return a function that runs a command against the service and against the store."""
    folder = tmp_path_factory.mktemp("remote")
    with closing(Store.at(folder / "data" / STORE_FILE)) as store:
        store.migrate()
        rig = Rig(store, webhook=None)
        rig.now = time.time() - 600
        long, *others = (Script(name, "red-shop") for name in ("long", "brief", "fine"))
        # This run takes several responses, and the one that arrives with it has no room in the first.
        rig.send(
            long.busy(EVENTS_PER_RESPONSE + 5, words=5)
            + long.stuck(40)
            + long.end()
            + others[0].stuck(9)
            + others[0].end()
        )
        rig.send(others[1].busy() + others[1].end(), after=5)
        secret = Script("secret", "blue-shop")
        rig.send(secret.stuck(tool="blue_tool") + secret.end(), after=5)
        rig.step(after=60)
        group(rig)
        token = create_token(store, "red", "operator", "red-*")
    (folder / "changed.toml").write_text("[detection]\nrepeats = 20")

    with serve(folder, headers=bearer(token)) as service:

        def run(name, *words):
            words = [name, *words, "--config", str(folder / "changed.toml")]
            env = {"MASTWATCH_ENDPOINT": service.url, "MASTWATCH_API_TOKEN": token}
            ways = (words, [*words, "--data-dir", str(folder / "data"), "--service", "red-shop"])
            return [CliRunner().invoke(build_app(name), way, env=env) for way in ways]

        run.service = service
        yield run


def test_replay(both_ways):
    remote, local = both_ways("replay", "--format", "json")
    assert remote.stdout == local.stdout
    assert sorted(json.loads(line)["after"] is None for line in remote.stdout.splitlines()) == [False, True]

    override = {"override": {"tool": "get_order", "repeats": 60}}
    both_ways.service.http.post("/api/v1/overrides", json=override).raise_for_status()
    remote, local = both_ways("replay")
    assert remote.stdout == local.stdout
    assert "Replayed 3 runs: 2 paged, and 0 would page." in remote.stdout


@pytest.mark.parametrize("output", ["table", "json"])
def test_profile(both_ways, output):
    remote, local = both_ways("profile", "--format", output)
    assert (remote.exit_code, remote.stdout) == (0, local.stdout)
    assert "red-shop" in remote.stdout


@pytest.mark.parametrize("output", ["table", "markdown", "json"])
def test_report(both_ways, output):
    period = ("--since", "2020-01-01", "--until", "2100-01-01")
    remote, local = both_ways("report", *period, "--service", "red-shop", "--format", output)
    assert (remote.exit_code, remote.stdout) == (0, local.stdout)
    whole_scope = both_ways("report", *period, "--format", output)[0].stdout
    assert ("get_order" in whole_scope, "blue" in whole_scope) == (True, False)
    if output == "json":
        report = json.loads(whole_scope)
        assert (report["reviewed"]["runs"], report["reviewed"]["paged"], report["baseline"]["runs"]) == (3, 2, 0)
        assert (report["issues"][0]["runs"], report["totals"]["reviewed"]["nudges"]) == (2, 0)


def test_what_needs_the_store_says_so(both_ways):
    for words in (("profile", "--judge"), ("replay", "--second-opinion")):
        done = CliRunner().invoke(build_app(words[0]), [*words, "--endpoint", both_ways.service.url])
        assert (done.exit_code, "--data-dir" in done.output) == (2, True)
    other_team = both_ways("profile", "--service", "blue-shop")[0]
    assert (other_team.exit_code, "there are runs of red-shop\n" in other_team.output) == (1, True)

"""Walk every route that the application has, so that a new one is tested without anyone adding it here."""

import json
import re

import fastapi.routing
import pytest

from mastwatch.server.access.middleware import OPEN_PATHS, OTLP_PATHS, STATIC_PREFIX, permission_for
from mastwatch.server.api.dependencies import ContextDep, query_parameters
from mastwatch.store import runs, schema
from tests.alerts.support import on_sqlite

# These change nothing that a person decided.
UNAUDITED = {*OTLP_PATHS, "/v1/stops"}
# These show only counts and states, so it takes the test of unchanged responses to find a leak in them.
WITHOUT_WORDS = {"/openapi.json", "/api/v1/status", "/api/v1/deliveries"}
ERASING = ("/api/v1/users/", "/api/v1/conversations/")


def routes_of(app):
    """Yield each route's method, path and query parameters. Newer FastAPI keeps included routers nested."""
    for route in getattr(fastapi.routing, "iter_route_contexts", iter)(app.routes):
        query = query_parameters(route.dependant) if getattr(route, "dependant", None) else {}
        for method in sorted(route.methods - {"HEAD"}):
            if route.path not in OPEN_PATHS and not route.path.startswith(STATIC_PREFIX):
                yield method, route.path, query


def names_of(team):
    """What a route's parameter must hold to point at this team. A new kind of parameter is added here."""
    word = team.word
    return team.ids | {
        "service": team.service,
        **dict.fromkeys(("release", "after"), f"{word}-1"),
        "baseline_release": f"{word}-0",
        **dict.fromkeys(("conversation", "id"), f"{word}-chat"),
        **dict.fromkeys(("name", "actor"), f"{word}-viewer"),
        "user": f"{word}-user",
        "tag": f"{word}-tag",
        "q": word[:4],
        "subject": team.ids["run_id"],
    }


def body_for(method, path, team):
    """A body that the route accepts from this team. A new route that changes something is added here."""
    return {
        "POST /api/v1/runs/{run_id}/notes": {"text": "Try another way."},
        "PUT /api/v1/issues/{issue_id}/state": {"state": "ignored"},
        "PUT /api/v1/findings/{finding_id}/feedback": {"verdict": "wrong"},
        "POST /api/v1/silences": {"seconds": 60, "service": team.service},
        "POST /api/v1/overrides": {"override": {"service": team.service, "repeats": 20}},
        "POST /api/v1/test-page": {"service": team.service},
        "POST /api/v1/tokens": {"name": "new", "role": "viewer", "services": [team.service]},
    }.get(f"{method} {path}")


def filled(path, team):
    path = path.replace("/loops/{finding_id}", "/loops/{loop}")
    return re.sub(r"\{(\w+)(:\w+)?\}", lambda found: names_of(team)[found[1]], path)


def reads(app, team):
    """Yield each route's address with no filter, and with each filter that points at the team."""
    names = names_of(team)
    for method, path, query in routes_of(app):
        if method == "GET":
            required = {name: names[name] for name, info in query.items() if info.is_required()}
            yield filled(path, team), required
            yield from ((filled(path, team), required | {name: names[name]}) for name in query if name in names)


def changes(app):
    """Return the routes that change something, those that delete last."""
    found = [(method, path) for method, path, _ in routes_of(app) if method != "GET" and path not in UNAUDITED]
    return sorted(found, key=lambda route: (route[0] == "DELETE", route[1].startswith(ERASING)))


def leaks_to(tenants, who):
    """Return the addresses at which something of the red team's shows, other than what the request itself named."""
    red, found = tenants.red, []
    for path, query in reads(tenants.http.app, red):
        answer = tenants.call(who, "GET", path, params=query)
        assert answer.status_code < 500, (path, query, answer.text)
        shown = answer.text
        for echoed in (*query.values(), *path.split("/")):
            shown = shown.replace(echoed, "") if red.word in echoed or echoed in red.ids.values() else shown
        if any(secret in shown for secret in (red.word, *red.ids.values())):
            found.append((path, query))
    return found


def everything_stored(store):
    """Leave out the blue team's own rows: its attempt to erase a user whom it does not have is recorded."""
    with store.read() as connection:
        rows = [row for table in schema.metadata.sorted_tables for row in connection.execute(table.select())]
    return [row for row in rows if getattr(row, "scope", None) != ["blue-*"]]


@pytest.fixture
def busy(tenants):
    return tenants.start_runs().use_everything().finish_runs(tenants.red)


def test_no_route_shows_a_team_anything_of_another(busy):
    assert leaks_to(busy, "blue-admin") == []


def test_another_team_s_work_changes_no_response_not_even_a_count(tenants):
    blue, red, rig = tenants.blue, tenants.red, tenants.rig
    tenants.start_runs(blue).use_everything(blue).finish_runs(blue)
    # Reversed, so that each route keeps its first address, which has no optional filter.
    addresses = dict(reversed(list(reads(tenants.http.app, blue)))).items()
    rig.step(after=2)
    then = rig.now

    def responses():
        rig.now = then
        return {path: tenants.call("blue-admin", "GET", path, params=query).text for path, query in addresses}

    before = responses()
    tenants.start_runs(red).use_everything(red).finish_runs(red)
    assert [path for path, text in responses().items() if text != before[path]] == []
    assert tenants.listing("blue-admin", "deliveries", run_id=red.ids["run_id"]) == []


@on_sqlite
def test_a_team_sees_its_own_on_every_route_where_an_admin_does(busy):
    seen_by_admin, seen_by_team = leaks_to(busy, "admin"), leaks_to(busy, "red-admin")
    # A route that shows nothing of the team even to an admin has not been tested for leaks by words.
    untested = {path for path, _ in reads(busy.http.app, busy.red)} - {path for path, _ in seen_by_admin}
    assert untested == WITHOUT_WORDS
    assert [address for address in seen_by_admin if address not in seen_by_team] == []


@on_sqlite
def test_the_walk_finds_a_new_route_that_leaks(busy):
    app = busy.http.app

    @app.get("/careful")
    def careful(context: ContextDep):
        with context.store.read() as connection:
            return [run.name for run in runs.search(connection, limit=9)]

    @app.get("/careless")
    def careless():
        return careful(app.state.context)

    assert leaks_to(busy, "blue-admin") == [("/careless", {})]


def test_no_route_lets_a_team_change_anything_of_another_or_a_viewer_anything_at_all(busy):
    before = everything_stored(busy.rig.store)
    for method, path in changes(busy.http.app):
        request = method, filled(path, busy.red), body_for(method, path, busy.red)
        assert busy.call("red-viewer", *request).status_code == 403, path
        assert busy.call("red-ingest", *request).status_code == 401, path
        answer = busy.call("blue-admin", *request)
        # Deleting what is not there is no error on some routes, and tells the caller nothing.
        assert answer.status_code in (403, 404) or method == "DELETE", (path, answer.text)
        assert everything_stored(busy.rig.store) == before, path


def test_every_change_is_in_the_audit_log_under_its_author_s_name(busy):
    for method, path in changes(busy.http.app):
        who = "red-admin" if permission_for(method, path) == "administer" else "red-operator"
        latest = busy.listing("admin", "audit")[0]["seq"]
        answer = busy.call(who, method, filled(path, busy.red), body_for(method, path, busy.red))
        assert answer.status_code < 300, (path, answer.text)
        (entry,) = [entry for entry in busy.listing("red-operator", "audit") if entry["seq"] > latest]
        assert (entry["actor"], entry["via"], entry["time"]) == (who.replace("red", "quince"), "token", busy.rig.now)
    assert "quince" not in json.dumps(busy.listing("blue-admin", "audit"))


@on_sqlite
def test_every_route_needs_a_token_of_the_right_kind(busy):
    for method, path, _ in routes_of(busy.http.app):
        address, wrong_kind = filled(path, busy.red), "red-admin" if path.startswith("/v1/") else "red-ingest"
        assert busy.http.request(method, address).status_code == 401, path
        assert busy.call(wrong_kind, method, address).status_code == 401, path


@on_sqlite
def test_every_api_route_refuses_an_unknown_query_parameter(busy):
    for method, path, _ in routes_of(busy.http.app):
        if path.startswith("/api/"):
            answer = busy.call("admin", method, filled(path, busy.red), params={"usr": "nobody"})
            assert (answer.status_code, "no query parameter 'usr'" in answer.text) == (422, True), path

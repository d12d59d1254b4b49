"""How the web pages' response time grows with the store: 1,000 runs against 100,000, each with two findings a run.

python -m benchmarks.pages [--postgres] [--runs N] [--scope [PATTERN ...]]

With `--scope`, each request has a viewer's token for those services. They are `service-0` to `service-9`, and `shop`,
which has one run and is always in the scope.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from mastwatch.engine.record import RunRecord
from mastwatch.events import Event, stable_id
from mastwatch.findings import Finding
from mastwatch.review.issues import tracking
from mastwatch.store import Store, events, findings, runs
from mastwatch.store.database import STORE_FILE
from tests.support.programs import eventually
from tests.support.scenes import Team
from tests.support.service import serve
from tests.support.tenants import ADMIN, bearer, create_token
from tests.support.traffic import request

SMALL = 1_000
DAYS = 13
BATCH = 500
TRIES = 25
LIMIT = 5
SERVICES, TOOLS, RELEASES, USERS = 10, 10, 5, 5_000


def fill(store, count):
    """Store ended runs evenly over the days, and group their findings into 100 issues."""
    chance, now = random.Random(0), time.time()
    for first in range(0, count, BATCH):
        when = now - DAYS * 86_400 * (1 - (first + BATCH) / count)
        records = [
            RunRecord(
                id=stable_id(str(number)),
                service=f"service-{chance.randrange(SERVICES)}",
                name=f"ticket-{number}",
                release=f"1.{first * RELEASES // count}",
                user=f"customer-{chance.randrange(USERS)}",
                conversation=f"chat-{number // 3}",
                tags=("live", f"batch-{number // 100}", chance.choice(("prompt-a", "prompt-b"))),
                agents=["planner", "clerk"],
                tools=[f"get_item_{chance.randrange(TOOLS)}"],
                events=1,
                state="ended",
                first_arrival=when,
                last_arrival=when,
            )
            for number in range(first, first + BATCH)
        ]
        with store.write() as connection:
            runs.save(connection, records, "local")
            events.save(connection, [(run, 0, _instructions(run)) for run in records])
            findings.save(connection, [_finding(run, level) for run in records for level in ("warning", "page")], when)
        while tracking.group_some(store, when, lambda *_: None):
            pass
    if not store.is_sqlite:
        # Update the statistics, as autovacuum would have done in a store that grew over two weeks.
        with store.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


def _instructions(run):
    rules = [f"Rule {number}: look up the order before you answer, and be brief." for number in range(30)]
    text = "\n".join([*rules, f"This is the prompt of release {run.release}.", f"The customer is {run.user}."])
    return Event(kind="instructions", agent="clerk", role="system", text=text, args='[{"name": "get_item"}]')


def _finding(run, severity):
    return Finding(
        id=stable_id(run.id, severity),
        run=run.name,
        run_id=run.id,
        service=run.service,
        release=run.release,
        event=9,
        detector="loop",
        severity=severity,
        mode="1.3",
        tool=run.tools[0],
        tokens_wasted=5_000,
        summary="clerk called get_order 6 times with the same error. " * 3,
    )


def pages_of(service):
    team = Team("looping")
    service.export(request(team.opening() + team.circling(25) + team.end()))
    eventually(lambda: service.listing("issues", service="shop"))
    return {
        "the issue list": "/",
        "one service's issue list": "/?service=service-0",
        "the issue list in the API": "/api/v1/issues",
        "a search that every run matches": "/api/v1/runs?q=ticket",
        "a search for one old run's id": f"/api/v1/runs?q={stable_id('7')[2:12]}",
        "a search for old runs' names": "/api/v1/runs?q=ticket-12&limit=10",
        "a search that finds nothing": "/api/v1/runs?q=zebra",
        "the search page": "/runs?q=ITEM_3",
        "a search in one service": "/runs?q=ITEM_3&service=service-0",
        "one service's runs": "/runs?service=service-0",
        "the latest runs": "/runs",
        "one user's runs": "/api/v1/runs?user=customer-7&limit=1",
        "runs with a tag that every run has": "/api/v1/runs?tag=live",
        "runs with an old tag": "/api/v1/runs?tag=batch-2",
        "a run's page": f"/runs/{team.id}",
        "a conversation": "/conversation?id=chat-7",
        "a comparison of releases": "/compare?service=service-0",
        "a comparison of tags": "/compare?service=service-0&by=tag&before=prompt-a&after=prompt-b",
        "a comparison in the API": "/api/v1/comparison?service=service-0",
        "an issue's page": f"/issues/{service.listing('issues', service='service-0')[0]['id']}",
        "a search for two letters (no limit)": "/api/v1/runs?q=zz",
    }


def seconds(service, path, token):
    began = time.perf_counter()
    answer = service.http.get(path, headers=bearer(token))
    took = time.perf_counter() - began
    # Another team's conversation or issue is not found, and finding that out is timed too.
    if answer.status_code != 404:
        answer.raise_for_status()
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--scope", nargs="*")
    chosen = parser.parse_args()
    with ExitStack() as stack:
        if chosen.postgres:
            from tests.support.postgres import postgres

            database = stack.enter_context(postgres())
        services, tokens = [], []
        for count in (SMALL, chosen.runs):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            env = {"MASTWATCH_DATABASE_URL": database.new_database()} if chosen.postgres else {}
            with closing(Store(*env.values()) if env else Store.at(folder / "data" / STORE_FILE)) as store:
                store.migrate()
                fill(store, count)
                scope = ["*"] if chosen.scope is None else ["shop", *chosen.scope]
                tokens.append(create_token(store, "reader", "viewer", *scope))
            env["MASTWATCH_API_TOKEN"] = ADMIN
            services.append(stack.enter_context(serve(folder, env=env, headers=bearer(ADMIN))))
        paths, too_slow = [pages_of(service) for service in services], []
        for name in paths[0]:
            # The two stores are timed in turn and the fastest time of each is used, so that a busy machine does not
            # skew the ratio.
            tries = [
                [seconds(service, of[name], token) for service, of, token in zip(services, paths, tokens, strict=True)]
                for _ in range(TRIES)
            ]
            small, large = map(min, zip(*tries, strict=True))
            print(f"{name:38} {small * 1e3:6.1f} ms {large * 1e3:6.1f} ms {large / small:5.1f}x")
            if large > LIMIT * small and "no limit" not in name:
                too_slow.append(name)
    if too_slow:
        raise SystemExit(f"over {LIMIT} times as slow: {'; '.join(too_slow)}")


if __name__ == "__main__":
    main()

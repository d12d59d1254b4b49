"""Two teams on one service. Each name and text of a team's holds its secret word, so a leak shows in any response."""

from dataclasses import dataclass, field
from itertools import accumulate

from mastwatch import conventions
from mastwatch.config.scope import EVERYTHING
from mastwatch.store import tokens
from mastwatch.store.audit import Actor
from mastwatch.store.overrides import AppliedOverrides
from tests.support.pages import client_of, group
from tests.support.scenes import Team, said
from tests.support.traffic import request

ADMIN = "the-admin-token"
WORDS = {"red": "quince", "blue": "damson"}
ROLES = ("ingest", "viewer", "operator", "admin")
RELAUNCH_GAPS = (41, 95, 60, 130, 77, 52, 118, 88, 35, 104, 66, 140)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def create_token(store, name, role, *services, now=0.0, days=None):
    wanted = tokens.TokenRequest(name=name, role=role, services=services or None, days=days)
    with store.write() as connection:
        return tokens.create(connection, wanted, EVERYTHING, Actor("test", "command"), now)[1]


def looping_run(service, word, name="run", user=None):
    """Return a live run that loops, and its spans."""
    run = Team(f"{word}-{name}", service=service, agent=f"{word}_agent", stoppable=True, model=f"{word}-model")
    about = {conventions.CONVERSATION: f"{word}-chat", conventions.USER: user or f"{word}-user"}
    start = run.by("", "run_start", said(f"Find the {word}.") | about)
    start.attributes.add(key=conventions.TAGS).value.array_value.values.add().string_value = f"{word}-tag"
    spans = [start]
    for _ in range(12):
        spans.append(run.think(f"{word}_agent"))
        spans.append(run.call(f"{word}_agent", f"{word}_tool", {"id": word}, f"403 for {word}", error=True))
    return run, spans


@dataclass
class Tenant:
    name: str
    word: str
    service: str
    ids: dict[str, str] = field(default_factory=dict)
    """By the name that routes give to the parameter."""


class Tenants:
    """The rig must have `ADMIN` as its `api_token`. Each team has a token for each role, such as `red-viewer`."""

    def __init__(self, rig):
        self.rig, self.http = rig, client_of(rig)
        self.tokens = {"admin": ADMIN} | {
            f"{team}-{role}": create_token(rig.store, f"{word}-{role}", role, f"{team}-*")
            for team, word in WORDS.items()
            for role in ROLES
        }
        rig.context.tokens.refresh()
        self.red, self.blue = (Tenant(team, word, f"{team}-{word}") for team, word in WORDS.items())

    def call(self, who, method, path, body=None, **options):
        return self.http.request(method, path, json=body, headers=bearer(self.tokens[who]), **options)

    def json(self, who, method, path, body=None, **query):
        return self.call(who, method, f"/api/v1/{path}", body, params=query).raise_for_status().json()

    def listing(self, who, name, /, **query):
        return self.json(who, "GET", name, **query)[name]

    def send(self, who, spans, release=""):
        headers = bearer(self.tokens[who]) | {"content-type": "application/x-protobuf"}
        answer = self.http.post("/v1/traces", content=request(spans, release), headers=headers)
        self.rig.step()
        return answer

    def start_runs(self, *teams):
        """Give each team, or only those named, a live run that loops."""
        for team in teams or (self.red, self.blue):
            run, spans = looping_run(team.service, team.word)
            self.send(f"{team.name}-ingest", spans, f"{team.word}-1").raise_for_status()
            group(self.rig)
            viewer = f"{team.name}-viewer"
            team.ids |= {"run_id": run.id, "issue_id": self.listing(viewer, "issues")[0]["id"]}
            team.ids["finding_id"] = self.listing(viewer, "findings", severity="page")[0]["id"]
        return self

    def finish_runs(self, team):
        """Give the team ended runs: in two releases with different prompts, and in a loop across runs."""
        word, spans = team.word, {}
        for number, gap in enumerate(accumulate(RELAUNCH_GAPS)):
            run = Team(
                f"{word}-ended-{number}", service=team.service, agent=f"{word}_agent", start=self.rig.now - 2_000 + gap
            )
            release = f"{word}-{number % 2}"
            about = {conventions.USER: f"{word}-user", conventions.TAGS: [f"{word}-tag"]}
            prompt = said(f"You find each {word}.\nThese are the rules of {release}.")
            spans.setdefault(release, []).extend([run.by(f"{word}_agent", "instructions", prompt | about)])
            spans[release] += [
                run.think(f"{word}_agent"),
                run.tool(f"{word}_ticket", {"id": "OPS-614"}, "closed"),
                *run.end(),
            ]
        for release, sent in spans.items():
            self.rig.acknowledge(sent, release)
        for _ in range(3):
            self.rig.step(after=1)
        group(self.rig)
        team.ids["loop"] = self.listing(f"{team.name}-viewer", "findings", detector="across_runs")[0]["id"]
        return self

    def use_everything(self, *teams):
        """Have each team store one of everything that an operator can."""
        for team in teams or (self.red, self.blue):
            who, word, ids = f"{team.name}-operator", team.word, team.ids
            ids["note"] = self.json(who, "POST", f"runs/{ids['run_id']}/notes", {"text": f"Mind the {word}."})["id"]
            self.json(who, "POST", f"runs/{ids['run_id']}/stop", {"reason": f"enough {word}"})
            self.json(who, "PUT", f"findings/{ids['finding_id']}/feedback", {"verdict": "right"})
            silence = {"tool": f"{word}_other", "seconds": 600, "comment": word}
            ids["silence_id"] = self.json(who, "POST", "silences", silence)["id"]
            override = {"override": {"tool": f"{word}_other", "repeats": 9}, "comment": word}
            ids["override_id"] = self.json(who, "POST", "overrides", override | {"finding": ids["finding_id"]})["id"]
        self.rig.context.detection = AppliedOverrides(self.rig.store).over(self.rig.settings.detection)
        return self

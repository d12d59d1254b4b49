"""A service whose clerk has a prompt, tools and a model, for comparing releases and tags."""

import json

from mastwatch import conventions
from tests.support.scenes import Team, said

CAREFUL = "You look up orders.\nIf a call fails twice, tell the customer.\nBe brief."
STUBBORN = "You look up orders.\nIf a call fails, try until it works.\nBe brief."
PRICES = {"prices": [{"model": "small", "input": 1, "output": 1}, {"model": "large", "input": 10, "output": 10}]}


class Shop:
    def __init__(self, rig, service="shop"):
        self.rig, self.service, self.runs = rig, service, []

    def send(self, count, release="", *, stuck=0, prompt=CAREFUL, tools=("get_order",), model="small", tag=None):
        """Send finished runs in one batch. The first `stuck` of them loop."""
        spans, teams = [], []
        for number in range(count):
            name = f"ticket-{len(self.runs)}"
            team = Team(name, service=self.service, model=model, start=self.rig.now + number)
            told = said(f"{prompt}\nThe customer is {team.words(2)}.")
            listed = {"gen_ai.tool.call.arguments": json.dumps([{"name": tool} for tool in tools])}
            spans.append(team.by("clerk", "instructions", told | listed | ({conventions.TAGS: [tag]} if tag else {})))
            spans += team.circling(10) if number < stuck else [team.think("clerk"), *team.busy(2, words=4)]
            spans += team.end()
            self.runs.append(team)
            teams.append(team)
        self.rig.send(spans, after=count + 60, release=release)
        return teams

from mastwatch import conventions
from tests.alerts.support import api_of, on_sqlite
from tests.support.traffic import Script


def silence(rig, **fields):
    return api_of(rig).post("silences", json={"seconds": 60, **fields})


def test_a_silenced_tool_is_quiet_inside_a_cycle_of_handoffs(rig):
    def loop(name):
        run, spans = Script(name), []
        for _ in range(12):
            spans += [run.span("handoff", {"gen_ai.agent.name": "boss", conventions.TO: "clerk"}), *run.stuck(1)]
            spans.append(run.span("handoff", {conventions.TO: "boss"}))
        rig.send(spans, after=2)

    loop("loud")
    assert rig.story() == ["firing"]
    silence(rig, tool="get_order").raise_for_status()
    loop("quiet")
    assert rig.story() == ["firing", "silenced"]
    assert [page.muted for page in rig.findings(severity="page")] == [None, "silence"]


def test_the_same_silence_twice_is_one_and_ending_it_twice_ends_no_other(rig):
    first, other = silence(rig, tool="a", comment="why"), silence(rig, tool="a", service="shop")
    longer, shorter = silence(rig, tool="a", seconds=600), silence(rig, tool="a", seconds=1)
    assert [answer.status_code for answer in (first, other, longer, shorter)] == [201] * 4
    assert shorter.json() == longer.json() | {"message": "Already silenced until 2026-09-21 14:23 UTC."}
    assert longer.json() == first.json() | {
        "expires": rig.now + 600,
        "message": "Silence extended until 2026-09-21 14:23 UTC.",
    }
    api = api_of(rig)
    assert [api.delete(f"silences/{first.json()['id']}").status_code for _ in range(2)] == [204, 204]
    assert [left["id"] for left in api.get("silences").json()["silences"]] == [other.json()["id"]]


@on_sqlite
def test_a_name_that_matches_nothing_gets_a_hint(rig):
    run = Script("a")
    rig.send(run.busy(2) + run.stuck())
    pattern = rig.findings(severity="page")[0].pattern

    def hint(**fields):
        return silence(rig, **fields).json()["hint"]

    known = [{"tool": "get_order"}, {"tool": "search"}, {"service": "shop"}, {"pattern": pattern}]
    assert [hint(**fields) for fields in known] == [None] * 4
    assert hint(tool="Get_Orders ").endswith("Did you mean “get_order”?")
    assert hint(service="SHOP", tool="get_order").endswith("Did you mean “shop”?")
    assert hint(pattern=pattern + "s").endswith(f"Did you mean “{pattern}”?")
    assert hint(tool="*").endswith("A silence needs the exact name.")
    assert "both" in hint(tool="search", pattern=pattern)

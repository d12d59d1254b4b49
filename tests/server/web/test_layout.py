"""The timeline and the picture, on any run."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from mastwatch.engine.incidents.incident import Incident
from mastwatch.events import Event
from mastwatch.review.outline import outline, stretches
from mastwatch.server.web import graph
from mastwatch.server.web.timeline import ROWS, Fold, page_of

NAMES = st.sampled_from("abcdefghijkl")
EVENTS = st.one_of(
    st.builds(Event, kind=st.just("tool"), agent=NAMES, tool=NAMES, error=st.booleans()),
    st.builds(Event, kind=st.sampled_from(["message", "handoff"]), agent=NAMES, to=st.none() | NAMES),
)
RUNS = st.lists(st.tuples(st.lists(EVENTS, min_size=1, max_size=9), st.integers(1, 30)), min_size=1, max_size=5).map(
    lambda parts: [event for events, rounds in parts for event in events * rounds]
)


def repetition(first, last, severity="page", **more):
    extent = {"first_event": first, "last_event": last}
    return Incident(finding="", detector="loop", severity=severity, mode="1.3", count=5, **extent, **more)


@given(RUNS, st.data())
def test_any_event_can_be_shown_and_turning_pages_misses_none(events, data):
    steps, places = outline(enumerate(events), ()), st.integers(0, len(events) - 1)
    spans = data.draw(st.lists(st.tuples(places, places, st.sampled_from(["page", "warning"])), max_size=4))
    found = stretches(steps, [repetition(*sorted(span[:2]), span[2]) for span in spans])
    assert all(one.last < other.first for one, other in combinations(found, 2))

    at = data.draw(places)
    shown = page_of(steps, found, at, asked=True).items
    assert at in [item.position for item in shown if not isinstance(item, Fold)]

    for at, turn in ((0, "later"), (len(events) - 1, "earlier")):
        seen, asked = set(), set()
        while at is not None:
            assert at not in asked
            asked.add(at)
            page = page_of(steps, found, at, asked=True)
            assert len(page.items) <= ROWS
            for item in page.items:
                seen.update(step.position for step in (item.steps if isinstance(item, Fold) else [item.step]))
            at = getattr(page, turn)
        assert seen == set(range(len(events)))


@given(RUNS)
def test_boxes_never_overlap_or_leave_the_picture(events):
    picture = graph.graph_of(outline(enumerate(events), ()), None)
    for node in picture.nodes:
        assert 0 <= node.x <= graph.WIDTH - graph.BOX_WIDTH
        assert 0 <= node.y <= picture.height - graph.BOX_HEIGHT
    for one, other in combinations(picture.nodes, 2):
        assert abs(one.x - other.x) > graph.BOX_WIDTH or abs(one.y - other.y) > graph.BOX_HEIGHT


def test_the_cycle_is_drawn_among_many_busier_agents_who_are_not_marked():
    crowd = [Event(kind="tool", agent=f"worker-{number}", tool=f"tool-{number}") for number in range(30)] * 3
    ring = [Event(kind="message", agent=agent) for agent in "xyz"]
    steps = outline(enumerate([*crowd * 5, *ring * 2, *crowd, *ring]), ())
    incident = repetition(450, len(steps) - 1, agents=list("xyz"), cycle=["x -> y", "y -> z", "z -> x"])
    (loop,) = stretches(steps, [incident])
    picture = graph.graph_of(steps, loop)
    assert {edge.link[:2] for edge in picture.edges if edge.in_cycle} == {("x", "y"), ("y", "z"), ("z", "x")}
    assert picture.left_out == 63 - len(picture.nodes)
    assert {step.action.agent for step in steps if loop.involves(step)} == set("xyz")


def test_declared_handoffs_are_counted_exactly():
    work = [Event(kind="tool", agent=agent, tool="read") for agent in "ab"]
    handoffs = [Event(kind="handoff", agent="a", to="b"), Event(kind="handoff", agent="b", to="a")]
    steps = outline(enumerate(work + handoffs * 10), ())
    incident = repetition(2, 21, agents=["a", "b"], cycle=["a -> b", "b -> a"])
    picture = graph.graph_of(steps, *stretches(steps, [incident]))
    assert [edge.count for edge in picture.edges if edge.in_cycle] == [10, 10]


def test_a_users_message_is_not_put_in_the_mouth_of_the_agent_that_received_it():
    events = [Event(kind="message", agent=agent, role="user") for agent in ("clerk", "customer", "")]
    actions = [step.action for step in outline(enumerate(events), ["clerk"])]
    assert [(action.agent, action.to) for action in actions] == [("user", "clerk"), ("customer", None), ("user", None)]


def test_system_messages_do_not_come_between_agents_in_the_picture():
    turns = [
        event
        for agent in "abab"
        for event in (
            Event(kind="message", agent="system", to=agent, role="system"),
            Event(kind="message", agent=agent),
        )
    ]
    picture = graph.graph_of(outline(enumerate(turns), "ab"), None)
    assert {edge.link[:2]: edge.count for edge in picture.edges} == {("a", "b"): 2, ("b", "a"): 1}

"""An issue whose runs are priced only in part."""

import pytest

from tests.server.pipeline.test_fleet import HOUSE
from tests.support.pages import client_of, group
from tests.support.rig import Rig
from tests.support.traffic import Script


def loop(script, tool, model, tokens):
    usage = {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens}
    return [span for _ in range(11) for span in (script.span("model", usage), *script.stuck(1, tool))]


@pytest.mark.parametrize("in_one_run", [False, True])
def test_the_rest_is_estimated_ranked_and_marked(store, in_one_run):
    rig, big = Rig(store, detection=HOUSE), Script("big")
    rig.send(loop(Script("modest"), "search", "house", 100_000))
    rig.send(loop(big if in_one_run else Script("small"), "get_order", "house", 100))
    rig.send(loop(big, "get_order", "gateway-alias", 1_000_000))
    group(rig)
    client = client_of(rig)
    partly_priced, priced = client.get("/api/v1/issues").json()["issues"]
    assert (partly_priced["tool"], partly_priced["dollars"] < 0.01) == ("get_order", True)
    assert partly_priced["dollars_estimate"] == pytest.approx(partly_priced["tokens_wasted"] * 3e-6, rel=0.01)
    assert (priced["unpriced_tokens"], priced["dollars_estimate"]) == (0, None)
    for path in ("/", f"/issues/{partly_priced['id']}"):
        assert "Wasted (estimate)" in client.get(path).text

"""A second opinion whose run changes workers, with the real broker and database."""

import pytest

from tests.support.cluster import Cluster
from tests.support.model_server import model_server
from tests.support.opinions import opines
from tests.support.programs import eventually
from tests.support.traffic import Script, request

pytestmark = pytest.mark.cluster


def test_it_pages_once_and_pays_once_though_the_worker_is_killed_after_each_answer(tmp_path, broker, database, pager):
    script = Script("flailing")
    flags = "--webhook", pager.url, "--second-opinion"
    with (
        model_server() as model,
        Cluster(tmp_path, broker, database.new_database(), *flags, config=model.config(enabled=False)) as cluster,
    ):
        model.script += [opines("stuck")] * 3 + [opines("working")]
        receiver, worker = cluster.start("receiver", "worker")
        for steps in (16, 4, 4):
            cluster.settle()
            receiver.export(request(script.busy(steps)))
            eventually(lambda worker=worker: worker.metric("mastwatch_second_opinion_checks_total"), 60)
            worker.process.kill()
            worker.process.wait()
            (worker,) = cluster.start("worker")
        cluster.start("worker")
        cluster.settle()
        receiver.export(request(script.busy(4)))
        eventually(lambda: "resolved" in pager.statuses(), 60)
        assert (pager.statuses(), len(receiver.pages()), len(model.requests)) == (["firing", "resolved"], 1, 4)

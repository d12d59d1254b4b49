"""The inbox's rows are compressed, so a search of the store's files for a secret cannot see into them."""

import sqlalchemy as sa

from mastwatch.server.pipeline.inbox import unpacked
from mastwatch.store import schema
from tests.support.traffic import Script


def test_a_row_is_smaller_than_its_batch_and_holds_no_secret(rig):
    run = Script("a")
    rig.acknowledge([run.tool("login", {"password": "correct-horse-9"}, "the account is open"), *run.stuck()])
    with rig.store.read() as connection:
        row = connection.scalar(sa.select(schema.inbox.c.body))
    batch = unpacked(row)
    assert (b"the account is open" in batch, b"correct-horse-9" in batch) == (True, False)
    assert len(row) < len(batch) / 2


def test_a_row_that_an_earlier_release_left_uncompressed_is_read(rig):
    rig.acknowledge(Script("a").stuck())
    with rig.store.write() as connection:
        row = connection.scalar(sa.select(schema.inbox.c.body))
        connection.execute(schema.inbox.update().values(body=unpacked(row)))
    rig.crash()
    rig.step(after=1)
    assert rig.story() == ["firing"]

"""Let a cluster take over a store that a single node was using."""

from __future__ import annotations

import logging

import sqlalchemy as sa

from mastwatch.server.context import Context
from mastwatch.server.pipeline import Pipeline
from mastwatch.server.pipeline.inbox import LOCAL_PARTITION, LocalInbox
from mastwatch.store import partitions, schema

logger = logging.getLogger("mastwatch")


def finish_single_node(context: Context) -> None:
    """Analyse the spans that the single node had acknowledged but not yet analysed."""
    local = schema.partitions.c
    holding = sa.exists().where(local.name == LOCAL_PARTITION, local.assembler.is_not(None))
    with context.store.read() as connection:
        if not connection.scalar(sa.select(holding | sa.exists().select_from(schema.inbox))):
            return
    logger.info("finishing the spans that a single node left in this store")
    inbox, pipeline = LocalInbox(context, lambda: None), Pipeline(context, LOCAL_PARTITION)
    inbox.seek(pipeline.position)
    while batches := inbox.read()[0]:
        pipeline.read(batches, caught_up=False)
        while pipeline.backlog:
            pipeline.step()
    pipeline.drain()
    if pipeline.position is not None:
        inbox.discard(pipeline.position)
    with context.store.write() as connection:
        partitions.save(connection, LOCAL_PARTITION, partitions.Checkpoint(pipeline.position, None))

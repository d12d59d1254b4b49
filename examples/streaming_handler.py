"""A FastAPI handler that streams an agent's answer, and ends the stream cleanly if the run is stopped."""

import json
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import mastwatch

mastwatch.watch(guard=True, stoppable=True)
app = FastAPI()


@app.get("/chat")
async def chat(question: str, thread: str) -> StreamingResponse:
    return StreamingResponse(events(question, thread), media_type="text/event-stream")


async def events(question: str, thread: str) -> AsyncIterator[str]:
    try:
        # The run starts here and not in `chat`, which returns before any of the stream has been produced.
        async with mastwatch.run("chat", task=question, conversation=thread):
            async for text in agent(question):
                yield f"data: {json.dumps(text)}\n\n"
    except mastwatch.RunStopped:
        # The status 200 has already been sent, so the stream itself must say that the answer is incomplete.
        yield 'event: stopped\ndata: "I could not finish this."\n\n'
    else:
        yield "event: done\ndata: null\n\n"


@mastwatch.tool(agent="clerk")
async def get_order(order_id: str) -> str:
    return "shipped" if order_id == "A-1" else "403: not allowed"


async def agent(question: str) -> AsyncIterator[str]:
    """Your agent goes here. This one looks an order up until it succeeds."""
    for _ in range(40):
        yield "Looking it up."
        if await get_order(question) == "shipped":
            yield "It has shipped."
            return


if __name__ == "__main__":
    from fastapi.testclient import TestClient

    with TestClient(app) as client:
        for order in ("A-1", "A-1009"):
            print(client.get("/chat", params={"question": order, "thread": "t-1"}).text)

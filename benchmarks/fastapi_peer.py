"""The usual gateway: FastAPI under uvicorn, with uvloop and httptools, and one shared aiokafka producer.

`fastapi_peer PORT BOOTSTRAP TOPIC`. It neither parses the body nor logs, and answers once the broker has the record.
"""

import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from aiokafka import AIOKafkaProducer
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AIOKafkaProducer(bootstrap_servers=sys.argv[2], acks="all", enable_idempotence=True) as producer:
        app.state.producer = producer
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/models/{name}/requests")
async def submit(name: str, request: Request) -> JSONResponse:
    request_id = str(uuid.uuid4())
    await app.state.producer.send_and_wait(
        sys.argv[3], await request.body(), headers=[("inferbus-id", request_id.encode())]
    )
    return JSONResponse(
        {"id": request_id, "status": "pending"}, 202, {"Location": f"/models/{name}/requests/{request_id}"}
    )


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", access_log=False, log_level="error")

"""Jobs through OpenAI's client."""

import json

from tests.support.waiting import wait_for

CHAT = "/v1/chat/completions"
ENDED = "completed", "failed", "expired", "cancelled"


def line(question, model="m", **more):
    """The question is also the line's `custom_id`."""
    body = {"model": model, "messages": [{"role": "user", "content": question}]} | more
    return json.dumps({"custom_id": question, "method": "POST", "url": CHAT, "body": body}).encode()


def lines(questions, model="m"):
    return b"".join(line(question, model) + b"\n" for question in questions)


def start_job(client, content, endpoint=CHAT, **options):
    file = client.files.create(file=("in.jsonl", content), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, **{"completion_window": "24h"} | options)


def ended(client, job):
    def look():
        return (found := client.batches.retrieve(job.id)).status in ENDED and found

    return wait_for(look, lambda: f"the end of {client.batches.retrieve(job.id)}")


def rows_of(client, file_id):
    return [json.loads(row) for row in client.files.content(file_id).content.splitlines()] if file_id else []

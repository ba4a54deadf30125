"""Deletes the files and jobs that have expired, and what a crash has left in the store."""

from inferbus.jobs.catalog import LONGEST_KEPT
from inferbus.jobs.files import FileStore, path_of
from inferbus.jobs.topics import BatchTopics
from inferbus_batch.worker.parts import folder_of

DAY = 86_400


async def sweep(topics: BatchTopics, store: FileStore, now: float) -> None:
    catalog = await topics.read()
    in_use = catalog.files_in_use()
    for file in [each for each in catalog.files.values() if each.expires_at <= now and each.id not in in_use]:
        await store.remove(path_of(file.id))
        await topics.delete(file.key)
    for name, written in (await store.listing("files")).items():
        # An upload that was cut off. Waiting this long makes it safe even if another cluster shares the store.
        if name not in catalog.files and written < now - 2 * LONGEST_KEPT:
            await store.remove(path_of(name))
    for name in await store.listing("parts"):
        if (ended := catalog.job(name)) and ended.progress.has_ended:
            await store.remove(folder_of(name))
    for job in catalog.jobs():
        if job.progress.has_ended and job.progress.at < now - LONGEST_KEPT - DAY:
            keys = catalog.state_keys_of(job.order.id)
            await topics.delete(job.order.key)  # first, or the job would look new
            await topics.delete(*keys)

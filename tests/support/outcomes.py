"""Summaries of results, as `by_id` gives them."""

from collections import Counter


def statuses(results):
    return Counter(result["status"] for result in results.values())


def all_ok_at_first_attempt(results):
    return {(result["status"], result["attempts"]) for result in results.values()} == {("ok", 1)}

"""Stands in for a model: a customer's risk grows with debt, and is higher for those who joined lately."""

from typing import Any


def score(customers: list[dict[str, Any]]) -> list[float]:
    return [_risk(customer["balance"], customer["joined"]) for customer in customers]


def _risk(balance: float, joined: str) -> float:
    of_debt = min(0.8, max(0.0, -balance) / 1000)
    return round(of_debt + (0.2 if joined >= "2026-01-01" else 0.0), 3)

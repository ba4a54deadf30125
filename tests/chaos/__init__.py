"""The fault suite: a seeded schedule of faults against three brokers, under load, and a checker."""

"""Hooks after inference.

A forwarder or stage writes each hook's event to a topic before it commits the request, and an engine of
the hook's own works through that topic. So a hook survives a crash, and a slow one delays no outcome.
"""

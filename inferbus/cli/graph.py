"""Draws a pipeline's stages and branches, in the order that a request meets them."""

from inferbus.config import Config
from inferbus.config.stage import BranchSettings, LinkSettings
from inferbus.ops.variants import role_in_words

_JOINS = {"all": "all of these at once", "first": "the first answer of these"}


def graph(config: Config, name: str) -> str:
    pipeline, topics = config.pipelines[name], config.topics(name)
    rows: list[tuple[str, list[str]]] = []
    for stage in pipeline.stages:
        rows.append((f"├─ {stage.name}", [_JOINS[stage.join] if stage.parallel else stage.answerer, *_terms(stage)]))
        rows += _variant_rows(stage, "│  ")
        for branch in stage.parallel:
            is_last = branch is stage.parallel[-1]
            rows.append((f"│  {'└' if is_last else '├'}─ {branch.name}", [branch.answerer, *_terms(branch)]))
            rows += _variant_rows(branch, f"│  {' ' if is_last else '│'}  ")
    width = max(len(label) for label, _ in rows)
    reads = " and ".join([*topics.of_queues(topics.requests), *([pipeline.source.topic] if pipeline.source else [])])
    lines = [f"{label:{width}}  {', '.join(words)}" for label, words in rows]
    return "\n".join([f"┌─ {reads}", *lines, f"└─ {topics.results}"])


def _variant_rows(link: LinkSettings, indent: str) -> list[tuple[str, list[str]]]:
    roles = {name: each.in_layout(name, link.name) for name, each in link.variants.items()}
    return [
        (f"{indent}or {name}", [link.variants[name].answerer, role_in_words(each.role, each.percent)])
        for name, each in roles.items()
    ]


def _terms(link: LinkSettings) -> list[str]:
    terms = [f"for each of {' '.join(link.each.split())}"] if link.each else []
    terms += [f"when {' '.join(link.when.split())}"] if link.when else []
    if isinstance(link, BranchSettings) and link.optional:
        terms.append(f"optional, within {link.wait * 1000:g} ms" if link.wait else "optional")
    return terms

"""The options that every command takes, and the flags that are derived from settings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

import click

from inferbus.errors import ConfigError

if TYPE_CHECKING:
    from inferbus.config import Config
    from inferbus.config.load import Override

PATH = click.Path(readable=False)  # only so that shells complete it; whoever opens it has the better error
_COMMON = {
    "bootstrap": ("kafka", "bootstrap"),
    "kafka_properties": ("kafka", "properties"),
    "log_format": ("log", "format"),
    "log_level": ("log", "level"),
}
# Flags whose key is not simply their name. Those of a model are within it.
_NESTED = {
    "schema_registry": ("schema_registry", "url"),
    "source": ("source", "topic"),
    "source_format": ("source", "format"),
    "source_envelope": ("source", "envelope"),
    "source_start": ("source", "start"),
    "source_when": ("source", "when"),
    "prompt": ("prompt", "user"),
    "prompt_file": ("prompt", "user_file"),
    "prompt_system": ("prompt", "system"),
    "prompt_schema": ("prompt", "answer_schema"),
    "emit": ("emit", "topic"),
    "emit_value": ("emit", "value"),
    "emit_format": ("emit", "format"),
    "emit_schema": ("emit", "schema_file"),
}
FORWARDER_FLAGS = (
    "url", "function", "mlflow", "workers", "protocol", "model", "concurrency", "max_batch", "max_wait", "ordering",
    "fleet", "label", "delivery", "dialect", "timeout", "deadline", "processes", "http_port", "http_host", *_NESTED,
    "input", "output", "results",
)  # fmt: skip


@dataclass
class Invocation:
    """The settings given to a command. Flags are kept as their value and where it came from."""

    file: str | None
    assignments: Sequence[str]
    flags: dict[str, tuple[str, str]] = field(default_factory=dict)

    def config(self) -> Config:
        from inferbus.config import load_config

        return load_config(self.file, self._overrides(None))

    def config_for_model(self, name: str, others: Sequence[str] = ()) -> Config:
        """Returns the config, with the command's flags applied to each named model."""
        from inferbus.config import load_config
        from inferbus.config.values import nearest

        names = name, *others
        config = load_config(self.file, [override for each in names for override in self._overrides(("models", each))])
        for unknown in (each for each in names if each not in config.models):
            hint = f"; {nearest(unknown, config.models)}" if config.models else ""
            raise ConfigError(
                f"no model is named {unknown}: give --url or --function, or add it under `models` in the config{hint}"
            )
        return config

    def config_for_only(self, name: str, *, calls_model: bool) -> Config:
        """Returns the config with no model or pipeline but the named one, to which the command's flags are applied."""
        from inferbus.config import load_config
        from inferbus.config.load import find_file
        from inferbus.config.source import GivenValues, read_file

        written = read_file(path) if (path := find_file(self.file)) else GivenValues()
        if written.get(("pipelines", name)):
            config = load_config(self.file, self._overrides(("pipelines", name)))
            return config.model_copy(update={"models": {}, "pipelines": {name: config.pipelines[name]}})
        if not (
            calls_model or written.get(("models", name)) or self.flags.keys() & {"url", "fleet", "function", "mlflow"}
        ):
            self.flags["url"] = "http://unused.invalid", "--url"
        config = self.config_for_model(name)
        return config.model_copy(update={"models": {name: config.models[name]}, "pipelines": {}})

    def config_for_stage(self, pipeline: str, stage: str) -> tuple[Config, int]:
        """Returns the config, with the command's flags applied to the named stage, and that stage's index."""
        from inferbus.config import load_config
        from inferbus.config.values import nearest

        whole = [assignment for assignment in self.assignments if assignment.startswith("pipelines")]
        pipelines = Invocation(self.file, whole).config().pipelines
        if pipeline not in pipelines:
            hint = nearest(pipeline, pipelines) if pipelines else "describe it under `pipelines`, in the --config file"
            raise ConfigError(f"no pipeline is named {pipeline}; {hint}")
        names = [each.name for each in pipelines[pipeline].stages]
        if stage not in names:
            raise ConfigError(f"{pipeline} has no stage {stage}; {nearest(stage, names)}")
        index = names.index(stage)
        return load_config(self.file, self._overrides(("pipelines", pipeline, "stages", str(index)))), index

    def loader_for_models(self, names: Sequence[str]) -> Callable[[], Config]:
        """Returns what reads a forwarder's config, now and later. It leaves out a name that has left the file."""
        from inferbus.runtime.supervisor import is_supervised

        may_leave = self._in_file("models")
        if is_supervised() and may_leave.intersection(names):
            may_leave.update(names)  # `up` starts a process again with all the names that it first had

        def load() -> Config:
            left = may_leave - self._in_file("models")
            present = [name for name in names if name not in left]
            return self.config_for_model(present[0], present[1:]) if present else self._config_for_none()

        return load

    def loader_for_stage(self, pipeline: str, stage: str) -> Callable[[], Config]:
        """Returns the same for a stage. Once the file lacks the stage, it is for the service to say what that means."""
        self.config_for_stage(pipeline, stage)
        may_leave = pipeline in self._in_file("pipelines")

        def load() -> Config:
            whole = self._config_for_none().pipelines.get(pipeline) if may_leave else None
            has_left = may_leave and not (whole and any(each.name == stage for each in whole.stages))
            return self._config_for_none() if has_left else self.config_for_stage(pipeline, stage)[0]

        return load

    def _in_file(self, section: str) -> set[str]:
        from inferbus.config.load import find_file
        from inferbus.config.source import read_file

        path = find_file(self.file)
        names = read_file(path).get((section,)) if path and path.is_file() else None
        return set(names) if isinstance(names, dict) else set()

    def _config_for_none(self) -> Config:
        """Returns the config without the settings that are meant for one model or stage."""
        from inferbus.config import Config

        whole = [each for each in self.assignments if each.partition("=")[0].split(".")[0] in Config.model_fields]
        return Invocation(self.file, whole, self.flags).config()

    def as_arguments(self) -> list[str]:
        """Returns the same settings, for a child process."""
        arguments = [f"--config={self.file}"] if self.file else []
        arguments += [f"{_flag(name)}={value}" for name, (value, _) in self.flags.items() if name in _COMMON]
        return arguments + [f"--set={assignment}" for assignment in self.assignments]

    def _overrides(self, section: tuple[str, ...] | None) -> Iterator[Override]:
        from inferbus.config import Config
        from inferbus.config.load import Override
        from inferbus.config.source import parse_value

        flags = [
            Override(_path_of(name, section or ()), value, place)
            for name, (value, place) in self.flags.items()
            if section or name in (*_COMMON, "schema_registry")
        ]
        yield from (flag for flag in flags if not flag.place.startswith("--"))
        for assignment in self.assignments:
            key, equals, text = assignment.partition("=")
            if not equals or not key:
                raise ConfigError(f"--set {key}: write it as KEY=VALUE, such as --set kafka.partitions=8")
            path = tuple(key.split("."))
            if section and path[0] not in Config.model_fields:
                path = (*section, *path)
            yield Override(path, parse_value(text, f"--set {key}"), "--set")
        yield from (flag for flag in flags if flag.place.startswith("--"))


class _Command(click.Command):
    """Builds its settings flags only when it is chosen, since that imports pydantic."""

    model_flags: Sequence[str] = ()

    @functools.cached_property
    def _settings_options(self) -> list[click.Parameter]:
        from inferbus.config import Config

        options: list[click.Parameter] = [_option(name, _field_of(name)) for name in self.model_flags]
        for name, (section, key) in _COMMON.items():
            if not any(_flag(name) in own.opts for own in self.params):
                options.append(_option(name, type(Config.model_fields[section].default).model_fields[key]))
        config_help = "The config file. Unset means ./inferbus.yaml, if there is one."
        set_help = "Set any config key, such as kafka.partitions=8. May be repeated."
        return [
            *options,
            click.Option(["--config"], type=PATH, metavar="FILE", envvar="INFERBUS_CONFIG", help=config_help),
            click.Option(["--set", "assignments"], metavar="KEY=VALUE", multiple=True, help=set_help),
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        return [*own[:-1], *self._settings_options, own[-1]]

    def invoke(self, ctx: click.Context) -> Any:
        invocation = Invocation(ctx.params.pop("config"), ctx.params.pop("assignments"))
        for name in (*self.model_flags, *_COMMON):
            if (value := ctx.params.pop(name, None)) is not None:
                typed = ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
                invocation.flags[name] = value, _flag(name) if typed else _variable(name)
        ctx.params["invocation"] = invocation
        return super().invoke(ctx)


def command(name: str | None = None, model_flags: Sequence[str] = ()) -> Callable[[Callable[..., None]], click.Command]:
    """Like `click.command`. The function is also given an `invocation`."""

    def decorate(function: Callable[..., None]) -> click.Command:
        made = click.command(name, cls=_Command)(function)
        made.model_flags = model_flags
        return made

    return decorate


def duration(value: str | float) -> float:
    """Parses a flag's duration into seconds."""
    from inferbus.config.values import parse_duration

    try:
        return value if isinstance(value, float) else parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _path_of(flag: str, section: tuple[str, ...]) -> tuple[str, ...]:
    path = (_NESTED[flag][0], _field_of(flag).alias or _NESTED[flag][1]) if flag in _NESTED else (flag,)
    return _COMMON.get(flag) or (path if flag == "schema_registry" else (*section, *path))


def _field_of(flag: str) -> Any:
    from inferbus.config import ModelSettings
    from inferbus.config.events import EmitSettings, RegistrySettings, SourceSettings
    from inferbus.config.prompt import PromptSettings

    sections: dict[str, Any] = {"source": SourceSettings, "emit": EmitSettings, "schema_registry": RegistrySettings}
    sections["prompt"] = PromptSettings
    section, key = _NESTED.get(flag, ("", flag))
    return sections.get(section, ModelSettings).model_fields[key]


def _option(name: str, declared: Any) -> click.Option:
    choices = [choice for choice in get_args(declared.annotation) if isinstance(choice, str)]
    default = "" if declared.is_required() or declared.default in (None, "") else f"  [default: {declared.default}]"
    return click.Option(
        [_flag(name)],
        metavar="|".join(choices) or "VALUE",
        envvar=_variable(name),
        shell_complete=lambda _ctx, _option, begun: [choice for choice in choices if choice.startswith(begun)],
        help=declared.description.replace("`", "") + default,
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return f"INFERBUS_{name.upper()}"

"""Decides which processes `inferbus up` runs, as its config changes. Each process reads the config for itself."""

from contextlib import suppress

from inferbus.config import Config
from inferbus.config.changes import check_name_may_change
from inferbus.config.steps import Step, all_steps, commands_for
from inferbus.errors import ConfigError

SERVICES = {"reloader": "reloader", "gateway": "gateway", "batch-worker": "gateway"}  # each with the key that starts it

Command = tuple[str, ...]


class Lineup:
    def __init__(self) -> None:
        self._running: dict[str, Config] = {}  # the config that each name's processes have taken
        self._commands: dict[str, Command] = {}  # by label, as each process was started
        self.grace = 15.0  # the longest that any of them may need to stop

    def follow(self, config: Config) -> dict[str, Command]:
        """Returns each process that should run, with the arguments to start it with. No name moves to another."""
        self._running = {name: self._taken(config, name) for name in (*config.models, *config.pipelines)}
        steps = {step.command: step for step in self._steps()}
        self.grace = max([self.grace, *(step.settings.stop_timeout for step in steps.values())])
        wanted = {*steps, *((each,) for each, key in SERVICES.items() if key in config.model_fields_set)}
        self._commands = {label: each for label, each in self._commands.items() if wanted & {*_parts(each)}}
        new = wanted.difference(*map(_parts, self._commands.values()))
        self._commands |= commands_for(step for command, step in steps.items() if command in new)
        self._commands |= {each: (each,) for each in SERVICES if (each,) in new}
        return dict(self._commands)

    def _taken(self, config: Config, name: str) -> Config:
        old = self._running.get(name, config)
        with suppress(ConfigError):  # its processes say so
            check_name_may_change(old, config, name)
            return config
        return old

    def _steps(self) -> list[Step]:
        configs = {id(config): config for config in self._running.values()}.values()
        return [step for config in configs for step in all_steps(config) if self._running.get(step.model) is config]


def _parts(command: Command) -> list[Command]:
    """Returns the command of each step that a process serves."""
    return [("forwarder", name) for name in command[1:]] if command[0] == "forwarder" else [command]

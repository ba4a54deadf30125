"""TensorFlow Serving's rules for reloads, labels and versions, as read from its source."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from grpc import StatusCode

LOADING, AVAILABLE, UNLOADING, END = 20, 30, 40, 50


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@dataclass
class Version:
    state: int
    servable: object = None
    error: str = ""
    wanted: bool = True


class Core:
    def __init__(self, load, poll_seconds, allow_unavailable_labels, retries, retry_seconds=60):
        self._retries, self._retry_seconds = retries, retry_seconds
        self._load = load
        self._poll_seconds = poll_seconds
        self._allow_unavailable_labels = allow_unavailable_labels
        self._mutex = asyncio.Lock()
        self._tasks = set()
        self.configs = {}
        self.labels = {}
        self.versions = {}  # by model, then by number; ended ones stay
        self.reloads = 0

    async def reload(self, config):
        self.reloads += 1
        # The server carries on, and keeps the mutex, after a client has given up.
        await asyncio.shield(self._spawn(self._reload(config)))

    async def poll_disk(self):
        while True:
            await asyncio.sleep(self._poll_seconds)
            self._poll()

    def resolve(self, name, version=None, label=None):
        if label:
            if label not in self.labels.get(name, {}):
                raise Refused(StatusCode.INVALID_ARGUMENT, f"Unrecognized servable version label: {label}")
            version = self.labels[name][label]
        available = {number: at for number, at in self.versions.get(name, {}).items() if at.state == AVAILABLE}
        number = max(available, default=None) if version is None else version
        if number not in available:
            asked = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise Refused(StatusCode.NOT_FOUND, f"Servable not found for request: {asked}")
        return number, available[number].servable

    def status(self, name, version=None):
        found = {number: at for number, at in self.versions.get(name, {}).items() if version in (None, number)}
        if not found:
            raise Refused(StatusCode.NOT_FOUND, f"Could not find any versions of model {name}")
        return found

    async def _reload(self, config):
        async with self._mutex:
            configs = self._validated(config)
            new_names = configs.keys() - self.configs.keys()
            stale = {name: dict(self.versions.get(name, {})) for name in new_names}
            self.labels = self._checked_labels(configs)
            for name in self.configs.keys() - configs.keys():
                self._aspire(name, None, set())
            self.configs = configs
            for name in new_names:
                while not (settled := self._settled(name, stale[name])):
                    await asyncio.sleep(0.01)
                if all(version.state == END for version in settled):
                    raise Refused(StatusCode.UNKNOWN, f"1 servable(s) did not become available: {settled[0].error}")

    def _settled(self, name, stale):
        versions = self.versions.get(name, {}).items()
        return [at for number, at in versions if at is not stale.get(number) and at.state in (AVAILABLE, END)]

    def _validated(self, config):
        if not config.HasField("model_config_list"):
            raise Refused(StatusCode.INVALID_ARGUMENT, "ServerCore accepts only ModelConfigList")
        configs = {}
        for model in config.model_config_list.config:
            if model.name in configs:
                raise Refused(StatusCode.INVALID_ARGUMENT, f"Illegal to list model {model.name} multiple times")
            if not model.base_path.startswith("/") and "://" not in model.base_path:
                raise Refused(StatusCode.INVALID_ARGUMENT, f"Expected model {model.name} to have an absolute path")
            if model.model_platform != "tensorflow":
                raise Refused(StatusCode.INVALID_ARGUMENT, f"Illegal setting of model_platform for {model.name}")
            configs[model.name] = model
        return configs

    def _checked_labels(self, configs):
        for name, model in configs.items():
            for label, number in model.version_labels.items():
                version = self.versions.get(name, {}).get(number)
                repointed = self.labels.get(name, {}).get(label, number) != number
                if (not version or version.state != AVAILABLE) and (repointed or not self._allow_unavailable_labels):
                    message = f"Request to assign label to version {number} of model {name}, which is not available"
                    raise Refused(StatusCode.FAILED_PRECONDITION, message)
        return {name: dict(model.version_labels) for name, model in configs.items()}

    def _poll(self):
        if not all(Path(model.base_path).is_dir() for model in self.configs.values()):
            return  # one missing base path stops the poll for every model
        for name, model in self.configs.items():
            on_disk = {int(path.name) for path in Path(model.base_path).iterdir() if path.name.isdigit()}
            policy = model.model_version_policy
            if policy.HasField("specific"):
                on_disk &= set(policy.specific.versions)
            elif not policy.HasField("all"):
                on_disk = set(sorted(on_disk)[-max(1, policy.latest.num_versions) :])
            self._aspire(name, model.base_path, on_disk)

    def _aspire(self, name, base_path, wanted):
        versions = self.versions.setdefault(name, {})
        for number, version in versions.items():
            if number not in wanted:
                version.wanted, version.state, version.servable = False, END, None
        for number in wanted:
            if number not in versions or not versions[number].wanted:  # one that has ended is not tried again
                versions[number] = Version(LOADING)
                self._spawn(self._load_version(versions[number], Path(base_path, str(number))))

    async def _load_version(self, version, path):
        """A version that fails is LOADING, with no error, until its last try."""
        for tries_left in range(self._retries, -1, -1):
            try:
                servable = await self._load(path)
            except Exception as error:
                if not (tries_left and version.wanted):
                    version.state, version.error = END, str(error)
                    return
                await asyncio.sleep(self._retry_seconds)
            else:
                if version.wanted:
                    version.state, version.servable = AVAILABLE, servable
                return

    def _spawn(self, work):
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

"""Starts a job's ledger, or checks that the job is the one that the ledger belongs to."""

import hashlib
import sys
import tempfile
import uuid
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from inferbus.errors import InferbusError, missing_extra
from inferbus.local.folders import default_data_dir
from inferbus.payload import jsontext
from inferbus_batch.inputs.item import ReadOptions
from inferbus_batch.inputs.reader import Reader
from inferbus_batch.inputs.sources import Sources
from inferbus_batch.ledger import JobLedger
from inferbus_batch.outputs import Output
from inferbus_batch.spec import JobSpec

# Format 1 did not have these, so they count only where they are set.
_NEWER_OPTIONS = "skip_footer", "quoting", "text", "numbers", "body"


def ledger_path(output: Output, stack: ExitStack) -> Path:
    if output.is_stream:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inferbus-ledger-")), "ledger")
    if output.local:
        return output.local.with_name(f"{output.local.name}.ledger")
    folder = default_data_dir().with_name("ledgers")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(output.name.encode()).hexdigest()[:16]


def begin(spec: JobSpec, ledger: JobLedger, output: Output, sources: Sources, reader: Reader) -> None:
    facts = {"input": sources.fingerprint(), "how": _how(spec, sources.encoding or sources.files[0].encoding)}
    if ledger.fact("token") and (spec.resume or spec.retry_failed):
        if ledger.fact("input") != facts["input"]:
            raise InferbusError("the input has changed since the job began; start again with --overwrite")
        if ledger.fact("how") != facts["how"] or spec.batch_id not in (None, ledger.fact("batch_id")):
            raise InferbusError("the job began with another name or other options; give those, or --overwrite")
        if ledger.fact("migrated"):
            _check_read_alike(ledger, reader)
        if spec.retry_failed:
            ledger.forget_failures()
        return
    if not spec.overwrite and output.exists():
        raise InferbusError(f"{output.name} exists; give --overwrite, or --retry-failed to redo its failures")
    if not spec.overwrite and not ledger.fact("exported") and ledger.counts()[0]:
        raise InferbusError(f"the job for {output.name} is unfinished; give --resume, or --overwrite to start again")
    ledger.start_afresh(batch_id=spec.batch_id or str(uuid.uuid4()), **facts)


def fixed_version(uri: str, ledger: JobLedger) -> str:
    """Returns the URI of the version that an MLflow model had when the job began."""
    from inferbus.protocols.mlflow import registry

    if not (fixed := ledger.fact("mlflow")):
        if not find_spec("mlflow"):
            raise missing_extra("--mlflow", "mlflow")
        ledger.save(mlflow=(fixed := [uri, registry.at_version(uri, registry.ask("version", uri)[0])]))
    if uri not in fixed:
        raise InferbusError(f"the job began with --mlflow {fixed[0]}; give that, or --overwrite")
    print(f"Scoring with {fixed[1]}.", file=sys.stderr)
    return str(fixed[1])


def _how(spec: JobSpec, encoding: str) -> str:
    options, unset = asdict(spec.reading), asdict(ReadOptions())
    del options["typed"], options["score_subtotals"], options["name"]  # two change no row, and the name is below
    options = {name: value for name, value in options.items() if name not in _NEWER_OPTIONS or value != unset[name]}
    if spec.emit is not None:  # or only a part of the job would be emitted
        options["emit"] = spec.emit
    return repr((spec.name, spec.method, encoding, options))


def _check_read_alike(ledger: JobLedger, reader: Reader) -> None:
    """Refuses to resume if the records are now counted differently.

    A release that misread the file may have counted its records differently.
    """
    if row := ledger.last_row():
        last = jsontext.loads(row)
        if [item.line for item in islice(reader.items(), last["index"], last["index"] + 1)] != [last["line"]]:
            raise InferbusError("the inferbus that began this job misread its input; start again with --overwrite")

"""The commands by job, each with an example. `--help` and the manual's page of commands are made from this."""

JOBS = {
    "Try it": {"demo": "--console", "kafka": "--data-dir ./kafka"},
    "Serve models": {
        "up": "--config inferbus.yaml",
        "forwarder": "digits --url http://127.0.0.1:8080 --protocol v1 --max-batch 64",
        "stage": "review rank",
        "gateway": "--port 8700",
        "batch-worker": "--set payloads.store=s3://bucket/inferbus",
        "check": "--offline",
        "test": "inferbus.test.yaml",
        "remove": "triage",
    },
    "Send work": {
        "send": """triage '{"text": "Where is my refund?"}'""",
        "batch": "triage -i tickets.csv -o scored.csv --keep id --function triage:predict",
        "seldon-batch": "-d income -n prod -h 127.0.0.1:8003 -i input.txt -o output.txt",
        "cancel": "triage ticket-17 ticket-18",
    },
    "See what is happening": {
        "status": "triage --since 1h",
        "tail": "triage --status error",
        "result": "triage ticket-17 --request",
        "errors": "triage --since 1h",
        "usage": "triage --since 7d --by queue",
    },
    "Handle an incident": {
        "pause": "triage --reason 'wrong answers since noon'",
        "resume": "triage",
        "replay": "triage --match 'out of memory' --rate 50",
    },
    "Ship a new version": {
        "compare": "triage v2 --on output.score --tolerance 0.01",
        "traffic": "triage v2=25%",
        "rescore": "churn --wait",
    },
    "Manage model servers": {
        "reloader": "--http-port 9100",
        "discover": "--kubernetes risk/fraud=models/fraud",
        "fleet": "show",
        "fleet add": "risk/fraud scorer 2 --base-path /models/scorer --wait",
        "fleet label": "risk/fraud scorer 2 stable --wait",
        "fleet unlabel": "risk/fraud scorer canary",
        "fleet revert": "risk/fraud scorer --wait",
        "fleet remove": "risk/fraud scorer 1",
        "fleet apply": "models.config --fleet risk/fraud",
        "fleet reload": "risk/fraud",
        "fleet config": "risk/fraud",
        "fleet show": "risk/fraud",
        "unregister": "resnet",
    },
    "Set up your shell": {"completion": "bash"},
}
EXAMPLES = {path: f"inferbus {path} {arguments}" for job in JOBS.values() for path, arguments in job.items()}

"""A release of aiokafka that lacks a part that inferbus uses is refused at start, by that part's name."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("del fetcher.PartitionRecords._consumer_record", "PartitionRecords._consumer_record"),
        ("del fetcher.Fetcher._proc_fetch_request", "Fetcher._proc_fetch_request"),
        ("fetcher.Fetcher._proc_fetch_request = lambda self: None", "Records in Fetcher._proc_fetch_request"),
    ],
)
def test_a_missing_private_part_is_named_at_start(change, part):
    program = f"from aiokafka.consumer import fetcher; {change}; import inferbus.kafka.connect"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert f"{part}, which inferbus needs; install aiokafka 0.14" in done.stderr

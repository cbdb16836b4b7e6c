"""Drives a connector's whole life with kafka-connect-py. Arguments: WORKER_URL CONFIG_JSON."""

import json
import sys
import time
from collections.abc import Callable

from kafka_connect import KafkaConnect

client = KafkaConnect(url=sys.argv[1])
config = json.loads(sys.argv[2])


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, client.get_connector_status("c")
        time.sleep(0.05)


def await_states(*expected: str) -> None:
    def states() -> tuple[str, ...]:
        status = client.get_connector_status("c")
        return tuple(part["state"] for part in [status["connector"], *status["tasks"]])

    until(lambda: states() == expected)


assert client.get_cluster_info()["version"].startswith("4.")
plugin = client.list_connector_plugins()[0]["class"]
assert client.validate_connector_config(plugin, {**config, "name": "c"})["error_count"] == 0

assert client.create_connector({"name": "c", "config": config})["name"] == "c"
await_states("RUNNING", "RUNNING")
assert client.list_connectors() == ["c"]
assert list(client.list_connectors(expand="status", state="running")) == ["c"]
until(lambda: len(client.list_connector_topics("c")["c"]["topics"]) == 3)

client.update_connector("c", {**client.get_connector_config("c"), "tasks.max": "2"})
await_states("RUNNING", "RUNNING", "RUNNING")
assert len(client.list_connector_tasks("c")) == len(client.get_connector("c")["tasks"]) == 2

client.pause_connector("c")
await_states("PAUSED", "PAUSED", "PAUSED")
client.reset_connector_topics("c")
assert client.list_connector_topics("c") == {"c": {"topics": []}}
client.stop_connector("c")
await_states("STOPPED")
client.resume_connector("c")
await_states("RUNNING", "RUNNING", "RUNNING")

client.restart_connector("c")
assert client.restart_connector("c", include_tasks=True)["tasks"][1]["state"] == "RESTARTING"
client.restart_connector_task("c", 1)
until(lambda: client.get_connector_task_status("c", 1)["state"] == "RUNNING")

client.delete_connector("c")
assert client.list_connectors() == []

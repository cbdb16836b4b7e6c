"""Hooks for schemathesis that lead its requests to real objects, and keep them on the simulator.

No generated name of a setting is ever sent. Each becomes one of HARMLESS, and is laid over the
test's own config, so hosts, ports, URLs, files, providers and topics stay the test's.
"""

import json
import os
import zlib

import schemathesis

BASE = json.loads(os.environ["CONNECTOR_CONFIG"])
HARMLESS = """
    no.such.setting tasks.max poll.interval.ms database.query.timeout.ms table.include.list
    table.include.limit column.exclude.list column.include.list capture.keys.only.list
    capture.page.size capture.retention.ms capture.backlog.limit snapshot.mode snapshot.fetch.size
    snapshot.max.rows.per.second snapshot.windows snapshot.schedule replication.interval.ms
    replication.schedule schedule.timezone message.key.columns skipped.operations archive.users
    soft.delete.column script.source script.added.columns script.timeout.ms script.memory.bytes
    transforms predicates errors.tolerance message.format message.max.rows message.max.bytes
    decimal.handling.mode column.case row.filter.APP.T column.mask.with.3.chars
""".split()  # noqa: SIM905
REAL = {"connector": "c", "table": "APP.T", "task": "0", "plugin": BASE["connector.class"]}
CONFIG_PATHS = {
    "/connector-plugins/{plugin}/config/validate",
    "/connector-plugins/{plugin}/tables",
    "/connectors/{connector}/config",
}


def pick(value, count):
    """Follows from the value alone, so that a seed repeats its run."""
    return zlib.crc32(ascii(value).encode()) % count


def pinned(config):
    if not isinstance(config, dict):
        return config
    chosen = {
        HARMLESS[pick(item, len(HARMLESS))]: item[1]
        for item in config.items()
        if "${" not in ascii(item[1])
    }
    return BASE | chosen


def pinned_body(path, body):
    if isinstance(body, bytes):
        return b"\xff" + body
    if path in CONFIG_PATHS:
        return pinned(body)
    if path == "/connectors" and isinstance(body, dict):
        return body | {"config": pinned(body.get("config", {}))}
    # The worker also reads a list as an object's members in order.
    if path == "/connectors" and isinstance(body, list):
        return [pinned(member) for member in body]
    return body


@schemathesis.hook
def before_call(context, case, kwargs):
    path = case.operation.path
    case.body = pinned_body(path, case.body)
    # The other routes need the connector that this one would delete.
    if (case.method.upper(), path) == ("DELETE", "/connectors/{connector}"):
        case.path_parameters = {"connector": f"x{(case.path_parameters or {}).get('connector')}"}
        return
    for name, value in (case.path_parameters or {}).items():
        if name in REAL and pick((value, case.query), 4):
            case.path_parameters[name] = REAL[name]

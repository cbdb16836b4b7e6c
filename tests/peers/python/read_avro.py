"""Decodes records with Confluent's Avro client. Arguments: REGISTRY_URL [USER:PASSWORD].

Reads JSON lines with a topic, and a key and a value in base64. Prints each key and value as JSON.
"""

import base64
import datetime
import decimal
import json
import sys

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

config = {"url": sys.argv[1]}
if len(sys.argv) > 2:
    config["basic.auth.user.info"] = sys.argv[2]
deserialize = AvroDeserializer(SchemaRegistryClient(config))


def decode(record: dict[str, str], part: str) -> object:
    data = None if record[part] is None else base64.b64decode(record[part], validate=True)
    return deserialize(data, SerializationContext(record["topic"], part))


def text(value: object) -> str:
    """Spells the values that JSON has no type for."""
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.hex().upper()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    raise TypeError(f"no text for {value!r}")


for line in sys.stdin.buffer:
    record = json.loads(line)
    print(json.dumps({part: decode(record, part) for part in ("key", "value")}, default=text))

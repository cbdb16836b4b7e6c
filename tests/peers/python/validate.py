"""Checks a JSON Schema, and then each line of the input against it. Argument: SCHEMA_FILE."""

import json
import sys
from pathlib import Path

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

schema = json.loads(Path(sys.argv[1]).read_bytes())
dialect = validator_for(schema)
dialect.check_schema(schema)
validator = dialect(schema)

for number, line in enumerate(sys.stdin.buffer, start=1):
    if error := best_match(validator.iter_errors(json.loads(line))):
        sys.exit(f"line {number}, at {error.json_path}: {error.message}")

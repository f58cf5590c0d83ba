"""For each folder, how many of its configs a schema accepts and refuses: read_schema.py SCHEMA FOLDER..."""

import json
import sys
import tomllib
from pathlib import Path

from jsonschema import Draft7Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft7Validator.check_schema(schema)
verdicts = [
    [Draft7Validator(schema).is_valid(tomllib.loads(config.read_text())) for config in Path(folder).iterdir()]
    for folder in sys.argv[2:]
]
print(json.dumps([[own.count(True), own.count(False)] for own in verdicts]))

from jsonschema import Draft7Validator

FIELDS = [f"sensor{n}" for n in range(12)]


def build():
    reading = {"type": "object", "properties": {"value": {"type": "number"}, "unit": {"type": "string"}}}
    validator = Draft7Validator(
        {
            "definitions": {name: dict(reading, title=name) for name in FIELDS},
            "type": "array",
            "items": {"properties": {name: {"$ref": f"#/definitions/{name}"} for name in FIELDS}},
        }
    )
    log = [{name: {"value": i if i % 7 else None, "unit": "K"} for name in FIELDS} for i in range(30)]
    return lambda: sum(1 for _ in validator.iter_errors(log))

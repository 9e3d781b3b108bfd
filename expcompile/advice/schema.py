"""JSON Schemas for editors, made from the declarations that validate files."""

from expcompile.settings.field_types import Schema
from expcompile.settings.meta_keys import WRAPPER, Settings
from expcompile.settings.sections import Record, Section
from expcompile.sites.profile_format import Site

_DIALECT = "http://json-schema.org/draft-07/schema#"  # the newest that every editor reads


def schema() -> Schema:
    """The schema of experiment files. It says nothing about the content, which is the program's own."""
    meta = _with_defaults(Settings, Record(Settings).schema())
    references = {key: {"$ref": f"#/definitions/{key}"} for key in meta["properties"]}
    wrapper = {
        "description": "Holds the meta keys when the program has its own `env` or `name`.",
        "type": ["object", "null"],
        "properties": references,
        "additionalProperties": False,
    }
    return {
        "$schema": _DIALECT,
        "title": "expcompile experiment",
        "type": "object",
        "properties": {WRAPPER: wrapper},
        "if": {"required": [WRAPPER]},
        "else": {"properties": references},
        "definitions": meta["properties"],
    }


def site_schema() -> Schema:
    """The schema of site profiles."""
    return {"$schema": _DIALECT, "title": "expcompile site profile", **_with_defaults(Site, Record(Site).schema())}


def _with_defaults(section: type[Section], described: Schema) -> Schema:
    record = next(option for option in described.get("anyOf", [described]) if "properties" in option)
    for key, field in section.fields.items():
        if isinstance(field.kind, Record):
            _with_defaults(field.kind.section, record["properties"][key])
        elif isinstance(field.default, str | int | float) and field.default != "":
            record["properties"][key]["default"] = field.default
    return described

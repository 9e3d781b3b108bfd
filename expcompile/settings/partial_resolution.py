"""Resolving as much of a config as can be resolved outside its app."""

import os

from expcompile.errors import ConfigError, bad_input
from expcompile.settings.interpolation import Interpolator, is_template
from expcompile.settings.secrets import is_secret
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, from_python, mapped
from expcompile.yaml.reader import MAX_DEPTH, MAX_VALUES
from expcompile.yaml.references import escape
from expcompile.yaml.words import Var, expanded, literal


def resolved(content: Map) -> Map:
    """A value stays as it is written if it needs a secret, a variable that is not set, or the app's own resolvers."""
    interpolator = Interpolator(content, has_meta=False)
    values = 0

    def resolve(node: Node, path: KeyPath, depth: int) -> Node:
        nonlocal values
        if (values := values + 1) > 2 * MAX_VALUES:
            message = f"the config expands to over {2 * MAX_VALUES:,} values"
            raise bad_input("too-large", message, node.at, "Look at it without --resolve.")
        if depth > 2 * MAX_DEPTH:
            raise bad_input("circular-interpolation", "this refers to a list or mapping that holds it", node.at)
        if not isinstance(node, Scalar):
            return mapped(node, lambda key, item: resolve(item, (*path, key), depth + 1))
        try:
            found, at = interpolator.follow(node, path)
            value = interpolator.word(node, path) if is_template(found) else None
        except ConfigError as error:
            if error.problems[0].code == "too-large":
                raise
            return node
        if value is None:
            return found if isinstance(found, Scalar) else resolve(found, at, depth + 1)
        hidden = any(isinstance(p, Var) and (is_secret(p.name, True) or p.name not in os.environ) for p in value)
        if hidden or path in interpolator.unresolved:
            return node
        return from_python(escape(literal(value) or expanded(value)), node.at)

    return mapped(content, lambda key, item: resolve(item, (key,), 1))

"""Changes for `fuzz` that keep a manifest or a TOML file parsing, and so reach further."""

import json

from support.fuzzing import mutate

VALUES = [None, True, 0, -1, 3, 2**63, 1e308, "", "x", "sim", "s:none", "../x", [], [7], {}]


def retyped(data, rng):
    """JSON that still parses, with one value replaced or one key gone."""
    root, places = json.loads(data), []

    def walk(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                walk(node[key])

    walk(root)
    node, key = rng.choice(places)
    node[key] = rng.choice(VALUES)
    if rng.random() < 0.15:
        del node[key]
    return json.dumps(root).encode()


def renumbered(data, rng):
    words = data.split(b" ")
    at = rng.choice([i for i, word in enumerate(words) if word.lstrip(b"[-")[:1].isdigit()])
    number = rng.choice(b"0 -1 1e-320 1e-9 1e9 1e308 -1e308 9223372036854775807 3600".split())
    words[at] = words[at].replace(words[at].lstrip(b"[").split(b"\n")[0].rstrip(b",]"), number, 1)
    return b" ".join(words) if rng.random() < 0.7 else mutate(data, rng)

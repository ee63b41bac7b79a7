"""Inputs for the examples that Hadoop has no program for, with the output that a plain model gives."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import groupby


@dataclass
class Model:
    # The lines of each input file, in the order in which they are named.
    inputs: dict[str, list[str]]
    # The lines of each output file.
    outputs: dict[str, list[str]]


def inverted_index(rng: random.Random) -> Model:
    files = {name: [f"w{rng.randrange(50)} w{rng.randrange(9)}" for _ in range(40)] for name in "bca"}
    counts = Counter((word, name) for name, lines in files.items() for word in " ".join(lines).split())
    index = [
        word + "\t" + " ".join(f"{name}:{counts[word, name]}" for _, name in postings)
        for word, postings in groupby(sorted(counts), key=lambda posting: posting[0])
    ]
    return Model(files, {"part-r-00000": index})


def sessions(rng: random.Random) -> Model:
    clicks = [(f"u{rng.randrange(9)}", 600 * rng.randrange(150), f"/{page}") for page in range(400)]
    found: list[list[tuple[str, int, str]]] = []
    for click in sorted(clicks, key=lambda click: click[:2]):
        if not found or found[-1][-1][0] != click[0] or click[1] - found[-1][-1][1] > 1800:
            found.append([])
        found[-1].append(click)
    rows = [(one[0][0], one[0][1], one[-1][1], len(one), one[0][2], one[-1][2]) for one in found]
    log = [",".join(map(str, click)) for click in clicks]
    return Model({"clicks": log}, {"part-r-00000": ["\t".join(map(str, row)) for row in rows]})


def reduce_side_join(rng: random.Random) -> Model:
    names = {f"c{number}": f"name {number}" for number in rng.sample(range(40), 30)}
    orders = [f"o{number},c{rng.randrange(40)},{number}.5" for number in range(300)]
    keyed = sorted(((order.split(",")[1], order) for order in orders), key=lambda pair: pair[0])
    return Model(
        {"customers": [",".join(customer) for customer in names.items()], "orders": orders},
        {
            "part-r-00000": [f"{key}\t{names[key]}\t{order}" for key, order in keyed if key in names],
            "unmatched-r-00000": [f"{key}\t{order}" for key, order in keyed if key not in names],
        },
    )


MODELS = {model.__name__: model(random.Random(7)) for model in (inverted_index, sessions, reduce_side_join)}

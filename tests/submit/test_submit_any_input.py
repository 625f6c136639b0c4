"""Whatever a file holds, the answer is a well-formed cluster or a message."""

import json
import random

import msgpack

from minipool.errors import MinipoolError
from minipool.languages.classad import parse
from minipool.languages.submit.preview import preview
from minipool.languages.submit.unsupported import UNSUPPORTED
from minipool.languages.submit.vocabulary import NAMES
from tests.submit.helpers import build

HONOURED = [name for name in NAMES if name not in UNSUPPORTED]
OTHERS = ["container_image", "notification", "request_x", "+X", "x"]
OVERRIDES = "Cmd Iwd Out UserLog Environment Requirements RequestMemory TransferExecutable Rank"
COMMANDS = [*HONOURED, *OTHERS, *(f"+{name}" for name in OVERRIDES.split())]
VALUES = [
    *["", "0", "1", "2", "true", "true", "NO", "mpi", "standard", "2G", "1e999", "-1", "9" * 30],
    *["$(Process)", "$(Item)", "$(Item)", "$$(A)", '"a"', '""', "'", "A=1", "a/b", "x://y"],
    *["{1}", "[a=1]", "a > 1", "undefined", "error", "\u00b2", "a // b", "1.5"],
]
QUEUES = ["queue", "queue 2", "queue from (\n1\n$(none)\n2\n)", "queue in true 1", "queue 0"]


def test_random_descriptions(tmp_path):
    rng = random.Random(1)
    built = 0
    for _ in range(3000):
        lines = []
        for _ in range(rng.randint(1, 2)):
            lines += [f"{name} = {rng.choice(VALUES)}" for name in rng.sample(COMMANDS, 3)]
            lines.append(rng.choice(QUEUES))
        try:
            cluster = build("\n".join(lines), cwd=tmp_path, dry_run=rng.random() < 0.7)
        except MinipoolError:
            continue
        built += 1
        names = [name.lower() for name in (*cluster.ad, *cluster.columns)]
        assert len(names) == len(set(names)), lines
        assert all(len(column) == cluster.count for column in cluster.columns.values()), lines
        assert None not in cluster.ad.values(), lines
        msgpack.packb([cluster.ad, cluster.columns], strict_types=True)
        for job in json.loads(json.dumps(preview(cluster), allow_nan=False)):
            for value in job["ad"].values():
                if isinstance(value, dict):
                    parse(value["expr"])
    assert built > 300

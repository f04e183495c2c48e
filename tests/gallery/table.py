"""The manual's table, from the figures that the gallery's tests saved in a folder."""

import json

import numpy as np
import pandas as pd

from tests.benchmarks.study import markdown
from tests.gallery.catalogue import KINDS


def table(folder):
    saved = {name: json.loads((folder / f"gallery {name}.json").read_text()) for name in KINDS}
    rows = {}
    for name, x in saved.items():
        right, wrong = ("*" * flagged for flagged in x["flagged"])
        rows[name[0].upper() + name[1:]] = {
            "Way": " / ".join(dict.fromkeys(x["routes"])),
            "Width": f"{x['typical'][-1]:.2f}{right}",
            "Fault": KINDS[name].fault[0].upper() + KINDS[name].fault[1:],
            "Needed": f"{x['widening'][0]:.2f}",
            "Found": f"{x['widening'][1]:.2f}{wrong}",
            "Forms": f"{x['forms'] - 1:.0%}" if len(KINDS[name].forms) > 1 else "",
        }
    reached = np.median([x["widening"][1] / x["widening"][0] for x in saved.values()])
    shift = max(x["shift"] for x in saved.values())
    lines = [
        f"*Found* over *Needed* has a median of {reached:.2f}.",
        f"On right data, no median moved by over {shift:.2f} sds.",
    ]
    for route in ("stretch", "refit"):
        shares = [share for x in saved.values() for share in x[route]]
        lines.append(
            f"In {len(shares)} fits, a {route} took a median of {np.median(shares):.2f} times the "
            f"sampling, and at worst {max(shares):.2f}."
        )
    return markdown(pd.DataFrame(rows).T.rename_axis("Model")) + "\n\n" + "\n".join(lines)

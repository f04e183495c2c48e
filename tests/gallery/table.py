"""The manual's table, from the figures that the gallery's tests saved in the folder `GALLERY`."""

import json
import os
from pathlib import Path
from statistics import median

from tests.gallery.catalogue import KINDS

if __name__ == "__main__":
    firsts, stretches, reached = {}, [], []
    for name, kind in KINDS.items():
        x = json.loads((Path(os.environ["GALLERY"]) / f"gallery {name}.json").read_text())
        firsts |= {name: x["first"]} if x["first"] else {}
        stretches += x["stretch"]
        reached.append(x["widening"][1] / x["widening"][0])
        right, wrong = (" (flagged)" * flagged for flagged in x["flagged"])
        cells = [
            name,
            " / ".join(dict.fromkeys(x["routes"])),
            f"{x['typical'][-1]:.2f}{right}",
            f"{x['shift']:.2f}",
            f"{x['sd']:.2f}",
            kind.fault.capitalize(),
            f"{x['widening'][0]:.2f}",
            f"{x['widening'][1]:.2f}{wrong}",
            f"{x['forms'] - 1:.0%}" if len(kind.forms) > 1 else "",
            f"{x['time']:.1f}" if x["time"] else "",
        ]
        print(f"| {' | '.join(cells)} |")
    print(f"The found widening over the right one: median {median(reached):.2f}")
    for which, shares in {"first fits": [*firsts.values()], "fits": stretches}.items():
        print(
            f"The stretch over the sampling, in {len(shares)} {which}: "
            f"median {median(shares):.1%}, worst {max(shares):.0%}"
        )

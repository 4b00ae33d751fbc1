"""Run benchmarks, and write their tables into the pages in docs/benchmarks.

python benchmarks/run.py [--data-dir FOLDER] [SECTION ...]
"""

import argparse
import inspect
import re
import time
from pathlib import Path

import attribution
import data
import games
import gpu
import images
import large_inputs
import networks
import noise
import real
import scale
import shift
import subsets
import timing
import training
import trees

PAGES = sorted((Path(__file__).parents[1] / "docs" / "benchmarks").glob("*.md"))
MODULES = (
    training,
    noise,
    real,
    shift,
    games,
    trees,
    subsets,
    images,
    networks,
    attribution,
    large_inputs,
    scale,
    timing,
    gpu,
)


def cell(value):
    if isinstance(value, str | int):
        return str(value)
    return (
        ""
        if value != value
        else f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.1f}"
        if abs(value) >= 10
        else f"{value:.3f}"
    )


def render(section):
    """A section's docstring is its method, and stands above its table."""
    table = section().reset_index().rename(columns={"index": ""})
    lines = [list(table), ["---"] * table.shape[1], *table.astype(object).map(cell).to_numpy().tolist()]
    return inspect.getdoc(section) + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    names = {name: page for page in PAGES for name in re.findall(r"<!-- (\w+) -->", page.read_text())}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(names)}; the default is all but gpu")
    parser.add_argument("--data-dir", help="local copies of the data; without it, what OpenML has is fetched")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(names):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    data.folder = arguments.data_dir
    for name in arguments.sections or [name for name in names if name != "gpu"]:
        start = time.perf_counter()
        try:
            text = render(next(getattr(m, name) for m in MODULES if inspect.isfunction(getattr(m, name, None))))
        except (data.Unavailable, ModuleNotFoundError) as error:
            print(f"{name}: skipped, {error}")
            continue
        print(f"{name}, {time.perf_counter() - start:.0f} s\n{text}", flush=True)
        before, rest = names[name].read_text().split(f"<!-- {name} -->")
        names[name].write_text(f"{before}<!-- {name} -->\n{text}\n{rest[rest.index('<!-- / -->') :]}")


if __name__ == "__main__":
    main()

"""How soon the test suite's loops across runs raise an alert, and how often its healthy series do, over many seeds."""

import argparse
from statistics import median

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine.fleet.recorded import Recorded
from tests.engine import fleets


def paged_at(case, seed, runs):
    """Return the number, counting from 1, of each run that raised an alert."""
    stream, recorded = fleets.build(case, seed, runs), Recorded(DetectionConfig())
    for event in stream.events():
        recorded.engine.feed(event)
    names = [run[0].run for run in stream.runs]
    return [names.index(page.run) + 1 for page in recorded.finish()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--runs", type=int, default=fleets.RUNS)
    parser.add_argument("names", nargs="*", help="only the cases with one of these in their name")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for kind, cases in (("loops", fleets.LOOPS), ("healthy streams", fleets.HEALTHY)):
        chosen = [case for case in cases if any(name in case.__name__ for name in args.names or [""])]
        found = {case: [paged_at(case, seed, args.runs) for seed in seeds] for case in chosen}
        for case, pages in found.items():
            if kind == "loops" or any(pages):
                print(f"{case.__name__:40}", *("+".join(map(str, each)) or "-" for each in pages))
        paged = [each for pages in found.values() for each in pages if each]
        print(f"{kind}: {len(paged)} of {len(chosen) * len(seeds)} paged", end="")
        print(f", {sum(len(each) > 1 for each in paged)} more than once" if paged else "", end="")
        print(f", median at run {median(each[0] for each in paged):g}" if paged else "")


if __name__ == "__main__":
    main()

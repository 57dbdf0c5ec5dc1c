"""Fuzz each target for a bounded time, and say how much of the code its inputs reach."""

import argparse
import logging
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import structlog

NAMES = ("protobuf", "json", "hook", "events")
MAX_BYTES = 32 * 1024
SOURCE = Path(__file__).parents[2] / "daemon" / "sidewatch"


def fuzz(name, corpus, args):
    import atheris

    with atheris.instrument_imports(include=["sidewatch"]):
        from fuzz.targets import TARGETS

    target, seeds = TARGETS[name], [path.read_bytes() for path in sorted(corpus.iterdir())]

    def mutate(data, max_size, seed):
        dice = random.Random(seed)
        try:
            if dice.random() < 0.7:
                return target.mutate(data, dice.choice(seeds), dice)[:max_size]
        except Exception:  # This input is not well formed, or lacks what was to be changed.
            pass
        return atheris.Mutate(data, max_size)

    bounds = [f"-max_total_time={max(1, args.seconds)}", f"-max_len={MAX_BYTES}", "-timeout=20"]
    failed = Path(tempfile.gettempdir(), f"sidewatch-fuzz-{name}-")
    output = [f"-artifact_prefix={failed}", "-verbosity=0", "-print_final_stats=1"]
    options = [sys.argv[0], str(corpus), f"-seed={args.seed}", *bounds, *output]
    atheris.Setup(options, target.check, custom_mutator=mutate)
    atheris.Fuzz()


def cover(name, corpus, _):
    import coverage

    measuring = coverage.Coverage(data_file=None, branch=True, include=[f"{SOURCE}/*"])
    with measuring.collect():
        from fuzz.targets import TARGETS

        for path in corpus.iterdir():
            TARGETS[name].check(path.read_bytes())
    for pattern in TARGETS[name].modules:
        with tempfile.TemporaryFile("w") as table:
            share = measuring.report(include=[f"{SOURCE}/{pattern}"], file=table)
        print(f"{name}: {share:.0f}% of the lines and branches of {pattern}")


def main():
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--target", choices=NAMES, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="default: a new one each time")
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    if args.stage:
        return {"fuzz": fuzz, "cover": cover}[args.stage[0]](args.target, Path(args.stage[1]), args)

    from fuzz import seeds
    from fuzz.targets import TARGETS

    requests, failed = seeds.requests() + seeds.framework_requests(), False
    for name in [args.target] if args.target else NAMES:
        print(f"Fuzzing {name} for {args.seconds} s", flush=True)
        with tempfile.TemporaryDirectory() as corpus:
            for number, data in enumerate(TARGETS[name].seeds(requests)):
                if len(data) <= MAX_BYTES:
                    Path(corpus, f"seed-{number}").write_bytes(data)
            for stage in ("fuzz", "cover"):  # libFuzzer ends the process that it runs in.
                options = [*sys.argv[1:], "--target", name, "--stage", stage, corpus]
                failed |= subprocess.run([sys.executable, "-m", "fuzz", *options]).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Fuzz each target for a bounded time. An input that fails is saved for test_targets.py."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

CRASHES = Path(__file__).with_name("crashes")
NAMES = ("protobuf", "json", "hook")


def fuzz(name: str, seconds: int, seed: int, corpus: str) -> None:
    import atheris

    with atheris.instrument_imports(include=["sidewatch"]):
        from fuzz.targets import TARGETS

    target, seeds = TARGETS[name]
    for number, data in enumerate(seeds()):
        Path(corpus, f"seed-{number}").write_bytes(data)
    CRASHES.mkdir(exist_ok=True)
    bounds = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", "-rss_limit_mb=1024"]
    output = [f"-artifact_prefix={CRASHES}/{name}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], corpus, f"-seed={seed}", *bounds, *output], target)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(prog="fuzz", description=__doc__)
    parser.add_argument("--target", choices=NAMES, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="default: a new one each time")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.corpus:
        fuzz(args.target, max(1, args.seconds), args.seed, args.corpus)
    failures = 0
    for name in [args.target] if args.target else NAMES:
        print(f"Fuzzing {name} for {args.seconds} s", flush=True)
        # libFuzzer ends the process that it runs in.
        with tempfile.TemporaryDirectory() as corpus:
            options = [*sys.argv[1:], "--target", name, "--corpus", corpus]
            failures += subprocess.run([sys.executable, "-m", "fuzz", *options]).returncode != 0
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())

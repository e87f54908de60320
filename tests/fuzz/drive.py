"""Fuzzes each target in a process of its own, and leaves what it finds in .fuzz/found.

Half of a target's time goes to atheris, which finds crashes. Its inputs stay small, so the other half repeats
pieces of them up to the largest size that the product accepts, which finds work that grows too fast.
"""

import argparse
import faulthandler
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(".fuzz")
SLOW_SECONDS = 10
MEMORY_BYTES = 2 << 30


def load_targets():
    from fuzz import files, home, rules, undo, wire  # noqa: F401
    from fuzz.target import TARGETS

    return TARGETS


def explore(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["deedbox", "deedboxd"]):
        target = load_targets()[name]
    corpus = FOLDER / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", f"-timeout={SLOW_SECONDS}", "-max_len=2048"]
    found = f"-artifact_prefix={FOLDER}/found/{name}-"
    atheris.Setup([name, str(corpus), found, "-verbosity=0", "-print_funcs=0", *limits], target)
    atheris.Fuzz()


def stretched(data, size):
    """The data with a piece repeated, or with two, which nests what lies between them."""
    start = random.randrange(len(data))
    end = min(len(data), start + random.choice([1, 1, 2, 2, 3, 4, 6, 12, 40, len(data)]))
    later = random.randint(end, len(data))
    one, other = data[start:end], data[later : later + random.choice([0, 0, 1, 2, 4])]
    times = (size - len(data)) // len(one + other)
    rest = data[later:] if random.random() < 0.7 else b""
    return data[:start] + one * times + data[end:later] + other * times + rest


def stretch(name, seconds):
    target = load_targets()[name]
    learned = [content for path in (FOLDER / "corpus" / name).glob("*") if (content := path.read_bytes())]
    suspect = FOLDER / "found" / f"{name}-stretched"
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGVTALRM, chain=True)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        data = random.choice(random.choice([target.seeds, learned or target.seeds]))
        state = random.getstate()
        # Most inputs are harmless, and a small size shows that sooner.
        for size in (min(target.largest, 8192), target.largest):
            random.setstate(state)
            suspect.write_bytes(content := stretched(data, size))
            signal.setitimer(signal.ITIMER_VIRTUAL, SLOW_SECONDS)
            began = time.process_time()
            target(content)
            if (time.process_time() - began) * (target.largest / size) ** 2 < SLOW_SECONDS:
                break
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    suspect.unlink()


STAGES = {"explore": explore, "stretch": stretch}


def passes(name, stage, seconds):
    argv = [sys.executable, "-m", "fuzz.drive", "--stage", stage, str(seconds), name]
    result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    if result.returncode:
        (report := FOLDER / "found" / f"{name}-{stage}.txt").write_text(result.stdout + result.stderr)
        print(f"{name}: a finding; see {report}, and the input beside it", flush=True)
    return not result.returncode


def main():
    if sys.argv[1:2] == ["--stage"]:
        stage, seconds, name = sys.argv[2:]
        return STAGES[stage](name, int(seconds))
    targets = load_targets()
    parser = argparse.ArgumentParser("scripts/fuzz", description=__doc__, epilog=" ".join(targets))
    parser.add_argument("names", nargs="*", metavar="TARGET", help="the default is all that are listed below")
    parser.add_argument("--seconds", type=int, default=20, help="for each target (default: 20)")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="only give the targets this input")
    args = parser.parse_args()
    if unknown := set(args.names) - set(targets):
        parser.error(f"there is no target {unknown.pop()}")
    (FOLDER / "found").mkdir(parents=True, exist_ok=True)
    failed = False
    for name in args.names or targets:
        if args.replay:
            targets[name](args.replay.read_bytes())
        elif all([passes(name, stage, max(1, args.seconds // 2)) for stage in STAGES]):  # noqa: C419
            print(f"{name}: nothing found", flush=True)
        else:
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

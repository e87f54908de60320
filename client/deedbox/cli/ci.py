"""deedbox ci: run a build step, fail it on what it was denied, and write the reports."""

import argparse
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from deedbox.api import EXIT_FAILED, DeedboxError
from deedbox.api.text import printable
from deedbox.fast import dial
from deedbox.fast.fields import Ended
from deedbox.fast.more_fields import Step, StepReport
from deedbox.fast.run import seconds
from deedbox.fast.running import run
from deedbox.fast.small_grpc import Message, field


def main(argv: list[str], env: Mapping[str, str] | None = None, job_step: bytes = b"") -> int:
    """The GitHub Action gives the step's variables, and what it knows of the step."""
    parser = _parser()
    args = parser.parse_args(argv)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if (args.text is not None) + bool(command) != 1 and not (args.end and not command):
        parser.error("give one command: either -c TEXT, with TEXT in quotes, or -- ARGV...")
    sarif, junit = (os.path.abspath(path) if path else "" for path in (args.sarif, args.junit))
    if sarif and sarif == junit:
        parser.error("--sarif and --junit name the same file")
    step = [field(Step.FAIL_ON, word.strip()) for words in args.fail_on for word in words.split(",")]
    step += [field(Step.BASE, args.base or ""), field(Step.END, args.end), field(Step.NAME, args.step or "")]
    step += [field(Step.SARIF, os.fsencode(sarif)), field(Step.JUNIT, os.fsencode(junit))]
    step += [field(Step.ALL_AGENTS, args.agent == "all"), field(Step.JOB_STEP, job_step)]
    entries = [os.fsencode(f"{name}={value}") for name, value in env.items()] if env else None
    ended = run(
        dial.context(args.profile, None if args.agent == "all" else args.agent, entries=entries),
        text=os.fsencode(args.text or ""),
        argv=[os.fsencode(word) for word in command],
        session=args.session or "",
        mode=args.mode or "",
        timeout=seconds(args.timeout) if args.timeout else 0.0,
        step=b"".join(step),
    )
    paths = {StepReport.SARIF: sarif, StepReport.JUNIT: junit}
    paths[StepReport.SUMMARY] = os.environ.get("GITHUB_STEP_SUMMARY", "")
    written = Ended.REPORT not in ended or _publish(Message(ended.blob(Ended.REPORT)), paths)
    return ended.integer(Ended.STATUS) or (0 if written else EXIT_FAILED)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox ci",
        usage="%(prog)s [OPTIONS] (-c TEXT | -- ARGV...)",
        description="Run a build step in the sandbox, under the ci profile, and report what it did.",
        epilog="The status is the command's if that is not 0. Otherwise it is 1 if a finding fails the step, "
        "and 125 if Deedbox itself failed.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-c", dest="text", help="run TEXT with bash")
    add("-p", "--profile", type=_filled, help="a built-in profile's name, or a path (default: the project's)")
    add("--mode", choices=("enforce", "audit"), help="audit lets forbidden commands and connections through")
    add(
        "--fail-on",
        action="append",
        default=[],
        metavar="LIST",
        help="any of denial, miss, change, persistence, new and uncovered, or never "
        "(default: denial,miss; in audit mode: denial)",
    )
    add("--step", type=_filled, metavar="NAME", help="give the step what the profile's [steps.NAME] grants")
    add("--agent", type=_filled, help="apply this agent's rules too, or with `all` every agent's")
    add("--sarif", type=_filled, metavar="FILE", help="write the findings as SARIF 2.1.0")
    add("--junit", type=_filled, metavar="FILE", help="write the findings as JUnit XML")
    add(
        "--base",
        type=_filled,
        metavar="REF",
        help="take the profile from this commit (default: the base branch)",
    )
    add(
        "--session",
        type=_filled,
        metavar="NAME",
        help="the job's session (default: from GitHub's or GitLab's variables)",
    )
    add("--end", action="store_true", help="end the job's session afterwards; the command may be left out")
    add(
        "--timeout",
        type=_filled,
        metavar="SECONDS",
        help="end the step after this long; 10m and 2h also work",
    )
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _filled(value: str) -> str:
    """An empty variable in `--base "$BASE"` must not quietly select the default."""
    if not value:
        raise argparse.ArgumentTypeError("it needs a value")
    return value


def _publish(report: Message, paths: dict[int, str]) -> bool:
    """Writes every report that can be written, and says whether all could."""
    with suppress(OSError):
        os.write(1, report.blob(StepReport.ANNOTATIONS))
    project, written = os.fsdecode(report.blob(StepReport.PROJECT)), True
    for number, path in paths.items():
        if not path:
            continue
        try:
            write_report(os.path.abspath(path), report.blob(number), project, number == StepReport.SUMMARY)
        except (OSError, DeedboxError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            print(printable(f"deedbox: cannot write {path}: {why}"), file=sys.stderr)
            written = False
    return written


def write_report(path: str, content: bytes, project: str, append: bool) -> None:
    """Within the project no link is followed, since the step could aim one at a file outside."""
    start = next((up for up in reversed(Path(path).parents) if up.resolve().is_relative_to(project)), None)
    if start is None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab" if append else "wb") as file:
            file.write(content)
        return
    *folders, name = (start.resolve() / Path(path).relative_to(start)).relative_to(project).parts
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(project, os.O_PATH))
        for part in folders:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            try:
                folder = os.open(part, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            except NotADirectoryError:
                raise DeedboxError(f"{part} is a link or a file, and not a folder") from None
            stack.callback(os.close, folder)
        draft = name if append else f".deedbox-{secrets.token_hex(6)}"
        flags = (
            os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_APPEND if append else os.O_EXCL)
        )
        with open(os.open(draft, flags, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)
        try:
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise

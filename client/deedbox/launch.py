"""Where the installed hooks and wrappers enter, under `python -IS`."""

import os
import sys

from deedbox.api import EXIT_FAILED, DeedboxError


def command(folder: str) -> None:
    """The deedbox command. A wrapped command may have put the script's `folder` on the PATH."""
    from deedbox import entry

    if os.environ.get("PATH", "").startswith(folder + ":"):
        os.environ["PATH"] = os.environ["PATH"].removeprefix(folder + ":")
    if sys.argv[1:4] == ["run", "--agent", "codex"] and "apply_patch" in sys.argv[-1]:
        from deedbox.fast.wrapped import offer_apply_patch

        offer_apply_patch()
    sys.exit(entry.main())


def allowed_command(folder: str) -> None:
    from deedbox.fast.wrapped import check_allowed

    try:
        check_allowed(sys.argv[1:])
    except (DeedboxError, OSError) as error:
        print(f"deedbox: {error}", file=sys.stderr)
        sys.exit(EXIT_FAILED)
    command(folder)


def claude_shell() -> None:
    from deedbox.fast.claude_shell import main

    os._exit(main(sys.argv[1:]))  # tearing the interpreter down would take a tenth of the time

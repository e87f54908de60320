"""As `fields`, for the messages that neither a run nor a hook needs each time."""


class Terminal:
    SIZE, STDIN, STDOUT, STDERR = 1, 2, 3, 4


class TerminalSize:
    ROWS, COLUMNS = 1, 2


class Step:
    FAIL_ON, BASE, SARIF, JUNIT, END, NAME, ALL_AGENTS, JOB_STEP = 1, 2, 3, 4, 5, 6, 7, 8


class StepReport:
    SARIF, JUNIT, SUMMARY, ANNOTATIONS, PROJECT = 1, 2, 3, 4, 5


class ListSessionsResponse:
    SESSIONS = 1


class Session:
    PROCESSES = 5


class Process:
    ARGV = 2


class StatusResponse:
    VERSION, PID, SESSIONS, ACTIVE_RUNS, REMOTE = 1, 2, 3, 4, 5


class StopRequest:
    ONLY_IF_IDLE, ONLY_IF_UNUSED = 1, 2


class StopResponse:
    STOPPING = 1


class CheckTextRequest:
    CONTEXT, TEXT = 1, 2


class CheckTextResponse:
    VERDICT = 1

"""The numbers of the protobuf fields that the fast path reads and writes.

Each class has the name of a message in api/v1, and each constant the name of one of its fields. A test
checks them all against the .proto files. Those that most commands never need are in `more_fields`.
"""


class Context:
    CWD, ENV, PROFILE, AGENT, DENY_TOOLS, ALLOW_TOOLS, ROOT, POLICY = 1, 2, 3, 4, 5, 6, 7, 8


class RunRequest:
    START, STDIN, CLOSE_STDIN, SIGNAL, RESIZE, CLOSE_OUTPUT = 1, 2, 3, 4, 5, 6


class Start:
    CONTEXT, TEXT, ARGV, SESSION, MODE, TIMEOUT_SECONDS, TERMINAL = 1, 2, 3, 4, 5, 6, 7
    MERGE_OUTPUT, UMASK, CLIENT_VERSION, SHOWN_TEXT, RETURN_FILE, DRY_RUN, STEP = 8, 9, 10, 11, 12, 13, 20
    RESOURCES = 19


class Resources:
    SOFT_LIMITS, HARD_LIMITS, NICENESS, PROCESSORS = 1, 2, 3, 4


class RunEvent:
    STARTED, STDOUT, STDERR, STDIN_TAKEN, ENDED, NOTICE = 1, 2, 3, 4, 5, 6


class Ended:
    STATUS, NOTICES, OTHER_VERSION, RETURNED_FILE, REPORT = 1, 2, 5, 6, 20


class HookRequest:
    CONTEXT, INPUT, EVENT, AUTO_APPROVE, FOLDERS = 1, 2, 3, 4, 5


class HookResponse:
    OUTPUT = 1

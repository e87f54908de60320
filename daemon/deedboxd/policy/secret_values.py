"""Judges whether a named value is a secret: a variable, or a line of a .env file.

The name and the value are judged together. A value with the shape of a known token is a secret under any
name. Otherwise, the more plainly the name speaks of a secret, the plainer the value must be to pass. A secret
with a plain name and no known shape is not recognised here: `random_values.py` finds those in .env files.
"""

import re
from functools import lru_cache
from urllib.parse import unquote

TOKEN_SHAPES = (
    r"(?<![\w/.-])("
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|npm_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}"
    r"|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|xox[a-z]-[\w-]{10,}|hf_[A-Za-z0-9]{30,}|hvs\.[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"
    r"|AGE-SECRET-KEY-\w+)"
)
_KEYWORD = r"password|passwd|secret|api[_-]?key|accountkey|(?:access|private)[_-]?key(?!.{1,4}[~.]/|=/)"
_THEN_QUOTED = r"\\?[\"']?\s?[:=]\s?\\?[\"']"
# Each alternative has one group: the part that is secret.
_SECRET_VALUE = re.compile(
    TOKEN_SHAPES + r"|(-----BEGIN [A-Z ]{0,30}PRIVATE KEY)"
    r"|://[^/\s:@]*:([^/\s]+)@"
    # The user may be an email address, or the password base64 with a slash. A number first is a port.
    r"|(?<!ssh)(?<!file)://(?:[^/\s:]*:([^/\s]+)|[^/\s:@]*:((?!\d+/)[\w+/=]+))@"
    r"|https?://([\w-]{20,})@"
    # Go's way to name a MySQL server, and Oracle's.
    r"|\A[\w.-]++:(\S+)@tcp\((?!localhost[:)]|127\.)|\Ajdbc:oracle:\w++:\w++/([^\s@]++)@"
    rf"|(?i:{_KEYWORD}|token|;\s?pwd(?!=/))=([^\s;&\"'$]{{4}}[^\s;&\"']*)"
    # The same in quotes, as JSON and connection strings have it. There a short `token` is often a word.
    rf"|(?i:{_KEYWORD}){_THEN_QUOTED}((?!true\b|false\b)[^\s\"'\\$][^\n\"'\\]{{3,}}+)"
    rf"|(?i:token){_THEN_QUOTED}([\w.+/=-]{{8,}}+)"
    r"|(?i:[?&](?:sig|[\w-]{0,8}signature)=)([\w%+/=-]{16,})"
    r"|(?i:authorization[:=] ?(?:bearer|basic|token)(?: |%20))([^\s\"'$]+)"
)
# A development database. Its password opens nothing that a run can reach without a grant of the port.
_LOCAL_DATABASE = re.compile(
    r"(jdbc:)?(postgres(ql)?|postgis|mysql2?|mariadb|mssql|sqlserver|mongodb|rediss?|valkey|amqps?|clickhouse)"
    r"(\+\w+)?://([^/\s@?#]*@)?(localhost|127(\.\d+){3}|\[::1\])(:\d+)?([/?](?!.*host)[^\s@]*)?"
)

# Names are matched as `spelt_out` gives them.
_ACCOUNT = r"(DB|DATABASE|SQL|PG|REDIS|MONGO|SMTP|MAIL|FTP|SSH|LDAP|ADMIN|ROOT|USER)"
_PASSWORD_NAME = re.compile(
    r"(PASSWORDS?|PASSWD|PASSPHRASE|SEED_?PHRASE)\d*(_|$)|(_PWD|MNEMONIC)$|(^|_)(PASS|PW)(_?\d+)?$"
    rf"|{_ACCOUNT}_?(PASS|PWD)\d*(_|$)|^(PASS|PWD)_{_ACCOUNT}$"
)
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|CREDENTIALS?|(API|ACCESS|SECRET|PRIV(ATE)?|LICENSE|MASTER)_?KEYS?)\d*(_|$)"
    r"|(^|_)(SSH|SIGNING|ENCRYPTION|DEPLOY|GPG|APP|AUTH|JWT|HMAC)_KEY(_|$)|^(OP|BW)_SESSION"
)
# These words also name ordinary things, as in SORT_KEY=date and AUTH=basic.
_DOUBTFUL_NAME = re.compile(
    r"(^|_)(KEYS?|PAT|AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|CREDS|DSN|TOKENS|WEBHOOK(_URL)?)(_?\d+)?$"
    r"|(^|_)(SALT|PEPPER|(T?OTP|2FA|MFA)_SEED|AUTH_USERS)$"
)
# A key into data, or a fact about a secret such as its file or its lifetime.
_DESCRIBING_NAME = re.compile(
    r"(^|_)(PARTITION|SORT|SHARD|ROUTING|PRIMARY|FOREIGN|RANGE|ROW|GROUP|OBJECT|S3|PROJECT|ISSUE|STATE)_KEYS?$"
    r"|_(FILE|PATH|DIR|HOME|NAME|TYPE|HEADER|PREFIX|LENGTH|TTL|EXPIRY|LIFETIME|TIMEOUT|SECONDS|MINUTES|DAYS"
    r"|LIMIT|COUNT|ENABLED|REQUIRED|BACKEND|PROVIDER|ALGORITHM|REGION|ISSUER|AUDIENCE|ENDPOINT"
    r"|EXPIRES?(_IN)?|EXPIRATION(_TIME)?|DURATION|HOURS|HASHER|ROUNDS|METHOD|SCOPES?)$"
    r"|(TOKEN|PASSWORD_RESET)_UR[LI]$"
)
_PLACE_NAME = re.compile(r"_(FILE|PATH|DIR|HOME)$")
_PLAIN_NAME = re.compile(
    r"GIT_CONFIG_KEY_\d+|(PYTHON_)?KEYRING_BACKEND|STARSHIP_SESSION_KEY|(\w+_)?(CACHE|PUBLIC|PUBLISHABLE)_KEY"
)

_SWITCH = re.compile(r"[01]?|true|false|yes|no|on|off|none|null", re.IGNORECASE)
_SMALL_NUMBER = re.compile(r"\d{1,6}")
# A word, a number or a short mix such as `x64`. Random text has longer runs of mixed characters.
_WORD = re.compile(r"[A-Z]?[a-z]{0,16}([A-Z][a-z]{2,16}){0,3}(Id|At)?|[A-Z]{1,16}|\d{1,8}|[A-Za-z0-9]{1,4}")
# Such as HS256 and argon2id.
_ALGORITHM = re.compile(r"[A-Za-z]{2,8}\d{1,3}(id)?")
_LONGEST_DOUBTFUL = 12


def is_secret(name: str, value: str) -> bool:
    return bool(secret_parts(name, value)) and not is_local_database(value)


def is_local_database(value: str) -> bool:
    return bool(_LOCAL_DATABASE.fullmatch(value))


def spelt_out(name: str) -> str:
    """The name in capitals, with its words parted by underscores."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]", "_", name).upper()


@lru_cache(maxsize=1024)
def secret_parts(name: str, value: str) -> tuple[str, ...]:
    """What to keep out of the log. That includes a local database's password, which a run may have."""
    parts = [match[match.lastindex or 0] for match in _SECRET_VALUE.finditer(value)]
    if _is_secret_by_name(name, value) or any(part.startswith("-----") for part in parts):
        parts.append(value)
    return tuple({*parts, *map(unquote, parts)})


def _is_secret_by_name(name: str, value: str) -> bool:
    words = spelt_out(name)
    if _PLAIN_NAME.fullmatch(name) or _SWITCH.fullmatch(value) or is_local_database(value):
        return False
    if _PLACE_NAME.search(words) and value.startswith(("/", "~", ".")):
        return False
    if _DESCRIBING_NAME.search(words) and is_made_of_words(value):
        return False
    if words.endswith(("_ALGORITHM", "_HASHER")) and _ALGORITHM.fullmatch(value):
        return False
    if _PASSWORD_NAME.search(words):
        return True
    if _SMALL_NUMBER.fullmatch(value) or is_path(value):
        return False
    if _SECRET_NAME.search(words):
        return True
    is_short_and_plain = len(value) <= _LONGEST_DOUBTFUL and is_made_of_words(value)
    return bool(_DOUBTFUL_NAME.search(words)) and not is_short_and_plain


def is_made_of_words(value: str) -> bool:
    return all(_WORD.fullmatch(piece) for piece in re.split(r"[-_./:,=# ]", value))


def is_path(value: str) -> bool:
    """Base64 can start with a slash too, but has no dot and is not made of words."""
    if not re.fullmatch(r"(~|\.{0,2})/[\w./@ -]*", value):
        return False
    return "." in value or is_made_of_words(value)

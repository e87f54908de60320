"""Takes the logins and the proxies out of a tool's settings, and leaves the rest working.

A proxy goes because a run cannot reach it: the tool then calls its registry directly, through the gateway.
A file that cannot be parsed comes out empty, since there is no telling what in it is secret.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from xml.etree import ElementTree

from deedboxd.policy.dotenv import stand_in
from deedboxd.policy.masking import MASK, Masker
from deedboxd.policy.secret_values import is_made_of_words, is_secret, secret_parts
from deedboxd.policy.toml import load_toml

_SECRET_WORDS = r"token|passw(or)?d|passphrase|secret|credential|api.?key|authorization"
_SECRET_WORD = re.compile(_SECRET_WORDS, re.IGNORECASE)
_DROPPED_KEY = re.compile(
    rf"({_SECRET_WORDS}|_auth|always.?auth|authident|(^|[._-])(key|otp)|(?<!by)(?<!com)pass"
    r"|extraheader|cookiefile|(^|[._-]|https?|all|socks)proxy(host|port|user)?)s?$",
    re.IGNORECASE,
)
_KEY_IN_LINE = re.compile(r"(?<![\w.-])([\w.-]++)[\"']?[ \t]*+(?:=|:(?!//)|(?<=[\w\"])[ \t](?=\"))")
_SETTING = re.compile(r"\s*+[\"']?([^\s=\"']*?)[\"']?(?:\s*+=|:\s|\s)\s*+(.*)")
_URL_LOGIN = re.compile(r"(https?://)[^/\s\"'<>]*@", re.IGNORECASE)
# What cannot be a secret, under a name that says nothing: a switch, a small number, a version or a place.
_PLAIN_VALUE = re.compile(r"true|false|[\d.]{0,8}|(https?://|file:|~/|\$\{)\S*|(/[\w. -]+){2,}/?")
_BUILD_PROPERTY = re.compile(r"(org\.gradle|kotlin|android|systemProp|maven|project)\.")
_MAY_NAME_A_PASSWORD = re.compile(
    r"pw|pass|pin|key|auth|cred|phrase|mnemonic|licen[sc]e|serial", re.IGNORECASE
)
_ACCOUNT_NAME = re.compile(r"(user(name)?|login|e?mail)$", re.IGNORECASE)
_ACCOUNT = re.compile(r"[A-Za-z][a-z._-]{0,20}\d{0,4}|[\w.+-]+@[\w-]+(\.[\w-]+)+")
# Quotes may stand around the whole option, or in its value.
_JVM_PROPERTY = re.compile(
    r"""(?<!\S)(["'])?-D([\w.-]++)=((?(1)[^"']*+)(?:"[^"\s][^"]*+"|'[^'\s][^']*+'|[^\s"']++|\S)*)"""
)
_JVM_OPTION = re.compile(r"(?<!\S)-X(X:\S++|[a-z]{2,12}(\d++[kmgKMG]?)?(?!\S))")
_JVM_PROXY = re.compile(r"proxy(host|port|user|password)", re.IGNORECASE)
_CONDA_TOKEN = re.compile(r"(?<!/)/t/[\w-]++")
_STRING = re.compile(r"""'[^'\n]*+'|"[^"\n]*+["]""")


def without_url_logins(text: str) -> str:
    return _URL_LOGIN.sub(r"\1", text)


def clean_lines(text: str, keeps: Callable[[str], bool] = lambda line: False) -> str:
    """For INI files, npm's and Go's settings, and YAML. A dropped line takes its indented ones along."""
    kept: list[str] = []
    dropped_at: int | None = None
    for line in without_url_logins(text).splitlines(keepends=True):
        depth = _indentation(line)
        if dropped_at is not None and (depth > dropped_at or not line.strip()):
            continue
        dropped_at = depth if _holds_secret(line.strip()) and not keeps(line) else None
        if dropped_at is None:
            kept.append(line)
    return "".join(kept)


def clean_yaml(text: str, keeps: Callable[[str], bool] = lambda line: False) -> str:
    """Yarn refuses a section that has been left empty, so that goes too."""
    kept: list[str] = []
    depth_below = 0
    for line in reversed(clean_lines(text, keeps).splitlines(keepends=True)):
        if line.rstrip().endswith(":") and depth_below <= _indentation(line):
            continue
        if line.strip() and not line.lstrip().startswith("#"):
            depth_below = _indentation(line) + line.lstrip().startswith("- ")
        kept.append(line)
    return "".join(reversed(kept))


def clean_conda(text: str) -> str:
    """A channel's URL may hold a token, as in https://host/t/TOKEN/channel."""
    return clean_yaml(_CONDA_TOKEN.sub("", text))


def clean_toml(text: str) -> str:
    import tomlkit  # slow to load, and most homes have no such file

    try:
        document = load_toml(text)
        clean = _clean_table(document)
        if isinstance(aliases := document.get("alias"), dict):  # these may have any name
            plain = {name: each for name, each in aliases.items() if not _is_secret_value("", each)}
            clean["alias"] = {name: _clean_value(each) for name, each in plain.items()}
        return tomlkit.dumps(clean)
    except (ValueError, RecursionError):
        return ""


def clean_maven(text: str) -> str:
    root = parse_xml(text)
    if root is None:
        return "<settings/>\n"
    for parent in list(root.iter()):
        for child in list(parent):
            value = without_url_logins(child.text or "")
            child.tail = None
            if child.tag in ("servers", "proxies"):
                parent.remove(child)
            elif parent.tag == "properties":
                child.text = _property_value(child.tag, value.strip())
            else:
                child.text = stand_in(len(value)) if _is_dropped(child.tag, value.strip()) else value
    try:
        return ElementTree.tostring(root, "unicode") + "\n"
    except RecursionError:
        return "<settings/>\n"


def parse_xml(text: str) -> ElementTree.Element | None:
    """The document with no namespaces, attributes or comments. None if it is broken or declares entities."""
    if "<!ENTITY" in text:
        return None
    try:
        root = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError):
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib.clear()
    return root


def clean_properties(text: str) -> str:
    """For Gradle. A build script fails on a property that is missing, so a secret one gets a stand-in."""
    lines = []
    for line in re.sub(r"\\\r?\n[ \t]*", "", without_url_logins(text)).splitlines():
        setting = re.fullmatch(r"\s*+([^\s=:#!]++)\s*+[=:]?\s*+(.*)", line)
        if setting and not _JVM_PROXY.search(setting[1]):
            value = re.sub(r"(?<!\\)\\([=:])", r"\1", setting[2].strip())  # Java escapes these, and need not
            lines.append(f"{setting[1]}={_property_value(setting[1], without_url_logins(value))}\n")
    return "".join(lines)


def clean_script(text: str) -> str:
    """For Gradle's init scripts: every string on a line that speaks of a secret gets a stand-in."""
    lines = []
    for line in without_url_logins(text).splitlines(keepends=True):
        speaks = _SECRET_WORD.search(line) or re.search(
            r"(?i)\b(pass|pwd?|key|bearer|basic)\b|Pass|Key", line
        )
        if speaks and line.lstrip().startswith(("//", "*")) and "*/" not in line:
            continue
        clean = _STRING.sub(_string_stand_in, line) if speaks else line
        for part in secret_parts("", clean):
            clean = clean.replace(part, stand_in(len(part)))
        lines.append(clean)
    return "".join(lines)


def clean_git(text: str, settings: Sequence[tuple[str, str | None]]) -> str:
    """`settings` are the keys and values that git reads in the text. None is a key that has no value."""
    lines, is_changed = [], False
    for key, given in settings:
        section, _, rest = without_url_logins(key).partition(".")
        subsection, dot, name = rest.rpartition(".")
        value = _without_spelt_secrets(without_url_logins(given or ""))
        # An alias may have any name, and user.signingKey names a key without holding it.
        judged_name = "" if section == "alias" or name == "signingkey" else name
        if _is_dropped(judged_name, without_url_logins(given or "")) or is_secret("", subsection):
            continue
        lines.append(f"[{section} {_git_quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if given is None else f"\t{name} = {_git_quoted(value)}")
        is_changed = is_changed or value != (given or "")
    is_clean = not is_changed and len(lines) == 2 * len(settings) and clean_lines(text) == text
    return text if is_clean else "".join(line + "\n" for line in lines)


def _git_quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without_spelt_secrets(command: str) -> str:
    """Gives a stand-in to whatever the log would mask, as in `curl -u me:PASSWORD`."""
    return Masker().text(command).replace(MASK, stand_in(len("masked-by-deedbox")))


def _is_dropped(key: str, value: str) -> bool:
    if value in ("true", "false") and not key.lower().endswith("auth"):
        return False
    return bool(_DROPPED_KEY.search(key)) or is_secret(key, value)


def _holds_secret(line: str) -> bool:
    if line.startswith(("#", ";")) and (_SECRET_WORD.search(line) or Masker().text(line) != line):
        return True
    if any(_DROPPED_KEY.search(key) for key in _KEY_IN_LINE.findall(line)) or is_secret("", line):
        return True
    setting = _SETTING.fullmatch(line.lstrip("#; "))
    return bool(setting and _is_dropped(setting[1].rpartition(":")[2], setting[2].strip("\"'")))


def _clean_table(table: dict[str, Any]) -> dict[str, Any]:
    return {key: _clean_value(value) for key, value in table.items() if not _is_secret_value(key, value)}


def _clean_value(value: Any) -> Any:
    if isinstance(value, dict):
        return _clean_table(value)
    if isinstance(value, list):
        return [_clean_value(item) for item in value]
    return _without_spelt_secrets(without_url_logins(value)) if isinstance(value, str) else value


def _is_secret_value(key: str, value: Any) -> bool:
    if isinstance(value, dict):
        # Cargo's [env] may give a variable as { value = "...", force = true }.
        return "value" in value and _is_secret_value(key, value["value"])
    if isinstance(value, list):
        return any(_is_secret_value(key, item) for item in value)
    if (key, value) == ("authenticate", "always"):  # uv would not even try without a login
        return True
    if re.fullmatch(r"cargo:[a-z-]+", str(value)):  # a credential provider, without which cargo will not ask
        return False
    return isinstance(value, str) and _is_dropped(key, without_url_logins(value))


def _property_value(name: str, value: str) -> str:
    """The value, or its stand-in. Each `-Dname=value` in it is judged by itself."""
    rest = _JVM_PROPERTY.sub("", value).strip()
    if not _is_plain_property(name, rest):
        return stand_in(len(value))
    return _JVM_PROPERTY.sub(partial(_jvm_property, name), value).strip()


def _jvm_property(holder: str, option: re.Match[str]) -> str:
    name, value = option[2], option[3].strip("\"'")
    if _JVM_PROXY.search(name):
        return ""
    is_plain = not _is_dropped(name, value) and _is_plain_property(holder, value)
    return option[0] if is_plain else f"-D{name}={stand_in(len(value))}"


def _is_plain_property(name: str, value: str) -> bool:
    """Users name these as they like, so a value that looks random is shown only for a tool's own property."""
    is_known = (
        _BUILD_PROPERTY.match(name)
        or _PLAIN_VALUE.fullmatch(value)
        or (is_made_of_words(_JVM_OPTION.sub("", value)) and not _MAY_NAME_A_PASSWORD.search(name))
        or (_ACCOUNT_NAME.search(name) and _ACCOUNT.fullmatch(value))
    )
    return bool(is_known) and not _is_dropped(name, value) and _without_spelt_secrets(value) == value


def _string_stand_in(string: re.Match[str]) -> str:
    quote, text = string[0][0], string[0][1:-1]
    return string[0] if "://" in text else quote + stand_in(len(text)) + quote

"""Which environment variables hold secrets. Their values are read in the job, and never written or printed.

No list of signs is complete. So any other value that is not plainly harmless is private: see permissions.py.
"""

import os
import re
from collections.abc import Collection, Iterator

from expcompile.errors import Location, UsageError, bad_input
from expcompile.yaml.words import Part, Var, Word, shown, word

_HINTS = {"token", "secret", "secrets", "pass", "password", "passwd", "passphrase", "pw", "pwd", "key", "apikey", "pat"}
_HINTS |= {"auth", "authorization", "bearer", "cred", "creds", "credential", "credentials", "webhook", "dsn", "cookie"}
_KEYS = (f"{kind}{joint}KEY" for kind in ("API", "ACCESS", "SECRET", "PRIVATE") for joint in ("", "_"))
_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", *_KEYS)
# These are compiled on first use, which most commands never reach.
_VALUE = (
    r"^(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=.*[A-Z0-9])[\w.-]{16,}$|-----BEGIN .*PRIVATE KEY"
    r"|://[^/:@\s]*:(?!\d+/)[^@\s]+@|://hooks\.|[?&](?i:[\w-]*(token|sig|signature|key))="
)
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{20}"
_HARMLESS = r".{0,7}|[-+0-9.,e ]{8,15}|(~|\.{0,2})/.*"  # a short word, numbers or a path
_SHORTEST_UNIQUE = 12
_SWITCHES = ("true", "false", "yes", "no", "on", "off", "none", "null")
_PUBLIC = ("USER", "LOGNAME", "HOST", "HOSTNAME", "LANG", "TERM", "CONDA_DEFAULT_ENV")
_OF_SLURM = ("SLURM_JOB", "SLURM_CLUSTER", "SLURM_NODE", "SLURM_SUBMIT", "SLURMD_", "SBATCH_")
_AFTER_KEY = r"""(?<![\w-])(?:([\w-]+)['"]?(?:=|: *)|(-[\w-]+)['"]?[\s,\\]+)['"]?(?=([^\s,'"]{1,200}))"""


def _ends_as_secret(name: str) -> bool:
    """As `HF_TOKEN` and `API_KEY_2` do."""
    unnumbered = name.rstrip("0123456789")
    return (name if unnumbered == name else unnumbered.removesuffix("_")).upper().endswith(_ENDINGS)


def names_secret(text: str) -> bool:
    """Whether a key or a flag, such as `--api-key`, may stand before a secret."""
    return not _HINTS.isdisjoint(re.findall("[a-z]+", text.lower()))


def is_secret_key(key: str) -> bool:
    """Whether a key, such as `hf_token`, surely stands before a secret."""
    return _ends_as_secret(key) or key.lower().endswith(("credential", "credentials"))


def is_written_secret(name: str, text: str) -> bool:
    """Whether a variable's value in a file is a secret, and not a path or a placeholder for one."""
    return bool((_ends_as_secret(name) and re.fullmatch(r"[^\s/~.<]\S{7,}", text)) or re.search(_VALUE, text))


def is_secret(name: str, suspect: bool = False) -> bool:
    """With `suspect`, the variable is used as a secret would be, so its value must look harmless."""
    value = os.environ.get(name, "")
    if _ends_as_secret(name) or re.search(_VALUE, value):
        return True
    return not re.fullmatch(_HARMLESS, value) and bool(suspect or names_secret(name) or re.search(_RANDOM, value))


def is_surely_secret(name: str, value: str | None = None) -> bool:
    """Sure enough to refuse a file for. A commit's hash looks like a token, and is none."""
    value = os.environ.get(name, "") if value is None else value
    if not value:
        return False
    if _ends_as_secret(name):
        return value.lower() not in ("0", "1", "true", "false")
    return bool(
        re.search(_VALUE, value)
        or (not re.fullmatch(_HARMLESS, value) and names_secret(name) and re.search(_RANDOM, value))
    )


def is_plain(value: str) -> bool:
    """A switch, numbers, or a path."""
    if value.lower() in _SWITCHES or (len(value) < 16 and not value.strip("-+0123456789.,e ")) or os.path.exists(value):
        return True
    is_path = value.startswith(("/", "~/", "./", "../", "s3://", "gs://"))
    return is_path and not re.search(_RANDOM, value) and not re.search(_VALUE, value)  # base64 has `/` too


def is_unique(secret: str) -> bool:
    """Whether a text that holds it can hardly do so by chance. `postgres` and `123456` can be there by chance."""
    has_digit = any(map(str.isdigit, secret))
    return len(secret) >= _SHORTEST_UNIQUE or (len(secret) > 5 and has_digit and not is_plain(secret))


def is_private(name: str, value: str | None) -> bool:
    """Only its owner can read a process's environment. So that is everything, but for what others know anyway."""
    return not (not value or name in _PUBLIC or name.startswith(_OF_SLURM) or is_plain(value))


def after_secret_keys(text: str) -> Iterator[tuple[str, str]]:
    """Each key or flag such as `--password`, with the start of its value."""
    lower = text.lower()
    if any(hint in lower for hint in ("token", "secret", "pass", "key", "credential")):
        for key, flag, value in re.findall(_AFTER_KEY, text):
            if is_secret_key((key or flag).replace("-", "_")):
                yield key or flag, value


def holds_secret(text: str) -> bool:
    """Whether a value that was typed or expanded, and that no variable need hold, looks like one or is used as one."""
    for key, value in after_secret_keys(text):
        value = value.rstrip("]}")
        is_pin = "pass" in key.lower() and value.isdigit() and len(value) > 3
        if is_pin or not (value.startswith(("$", "<", "[", "???")) or is_plain(value)):  # `eos_token=</s>` is none
            return True
    return any(len(word) > 16 and re.search(_VALUE, word) for word in (text, *text.replace("=", " ").split()))


def hide_secrets(text: str, more: Collection[str] = ()) -> str:
    """For what another library or program said. `more` are variables that are known to be secret by their use."""
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(value) > 3 and value in text and (name in more or is_surely_secret(name)):
            text = text.replace(value, f"${{{name}}}")
    return text


class SecretOverride(str):
    """An override that held a secret's value, and names the secret's variable in its place."""


def by_reference(override: str) -> str:
    """The shell has put the secret itself into `token=$HF_TOKEN`. The job can read it again."""
    key, _, value = override.partition("=")
    if key.startswith("~"):
        return override
    for name, secret in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if secret not in value or len(secret) <= 3 or not name.isidentifier():
            continue
        is_whole = secret == value and is_secret_key(key) and is_secret(name, suspect=True)
        if is_whole or (is_unique(secret) and is_surely_secret(name)):
            if re.search(
                r"(^|[+.])env\.setup(\.|$)", key
            ):  # it is shell code, whose quotes may keep a name from working
                raise UsageError(
                    f"the override of `{key}` holds the value of {name}, which would be written into the script. "
                    f"Put the override in single quotes, so that the job reads ${name} itself."
                )
            if re.search(r"(^|[+.])description$", key):  # which is never interpolated
                override = override.replace(secret, name)
                value = override.partition("=")[2]
            value = value.replace(secret, f"${{oc.env:{name}}}")
    return override if value == override.partition("=")[2] else SecretOverride(f"{key}={value}")


def left_to_hydra(argument: Word, secrets: Collection[str], at: Location) -> Word:
    """Hydra saves its command line beside the logs. So an override names its secret, and Hydra reads it."""
    if not (key := re.match(r"\+*[\w.]+=", shown(argument))):
        return argument
    hidden = [
        p for p in argument if isinstance(p, Var) and (p.name in secrets or is_secret(p.name, names_secret(key[0])))
    ]
    return word(*(_as_call(part, at) if isinstance(part, Var) and part in hidden else part for part in argument))


def _as_call(variable: Var, at: Location) -> Part:
    default = "" if variable.default is None else shown(variable.default)
    if re.search(r"['\"\\{}]", default):  # Hydra's grammar has no way to say these here
        message = (
            f"Hydra would save the secret {variable.name}, since its default holds a quote, a brace or a backslash"
        )
        raise bad_input("secret", message, at, "Leave the default out, or move this value into the content.")
    return f"${{oc.env:{variable.name}{'' if variable.default is None else f',{default!r}'}}}"

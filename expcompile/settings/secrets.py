"""Which environment variables hold secrets. Their values are read in the job, and never written or printed."""

import os
import re

from expcompile.yaml.words import Part, Var, Word, shown, word

_NAME = re.compile(r"(?i)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|SECRET|PRIVATE)_?KEY)(_?\d+)?$")
_HINT = re.compile(
    r"(?i)(?<![a-z])(token|secrets?|pass(word|wd|phrase)?|pwd?|(api)?key|auth(orization)?|bearer|pat|cred(s|entials?)?"
    r"|webhook|dsn|cookie)(?![a-z])"
)
_VALUE = re.compile(
    r"^(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=.*[A-Z0-9])[\w.-]{16,}$|-----BEGIN .*PRIVATE KEY"
    r"|://[^/:@\s]*:[^@\s]+@|://hooks\.|[?&](?i:[\w-]*(token|sig|signature|key))="
)
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{20}")
_HARMLESS = re.compile(r".{0,7}|[-+0-9.,e ]{8,15}|(~|\.{0,2})/.*")  # a short word, numbers or a path
_SHORTEST_UNIQUE = 12  # a shorter secret, such as `postgres`, may be in a text by chance


def names_secret(text: str) -> bool:
    """Whether a key or a flag, such as `--api-key`, may stand before a secret."""
    return bool(_HINT.search(text))


def is_secret(name: str, suspect: bool = False) -> bool:
    """With `suspect`, the variable is used as a secret would be, so its value must look harmless."""
    value = os.environ.get(name, "")
    if _NAME.search(name) or _VALUE.search(value):
        return True
    return not _HARMLESS.fullmatch(value) and bool(suspect or names_secret(name) or _RANDOM.search(value))


def is_surely_secret(name: str, value: str | None = None) -> bool:
    """Sure enough to refuse a file for. A commit's hash looks like a token, and is none."""
    value = os.environ.get(name, "") if value is None else value
    if _NAME.search(name):
        return value.lower() not in ("", "0", "1", "true", "false")
    return bool(
        _VALUE.search(value) or (names_secret(name) and not _HARMLESS.fullmatch(value) and _RANDOM.search(value))
    )


def hide_secrets(text: str) -> str:
    """For what another library or program said."""
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(value) > 3 and value in text and is_surely_secret(name):
            text = text.replace(value, f"${{{name}}}")
    return text


def by_reference(override: str) -> str:
    """The shell has put the secret itself into `env.vars.HF_TOKEN=$HF_TOKEN`. The job can read it again."""
    key, equals, value = override.partition("=")
    if not re.search(r"(^|[+.])(vars|args)(\.|$)", key) or not re.match(r"\+*(expcompile\.)?(env|launch)\.", key):
        return override
    for name, secret in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(secret) >= _SHORTEST_UNIQUE and secret in value and name.isidentifier() and is_surely_secret(name):
            value = value.replace(secret, f"${{oc.env:{name}}}")
    return key + equals + value


def left_to_hydra(argument: Word) -> Word:
    """Hydra saves its command line beside the logs. So an override names its secret, and Hydra reads it."""
    if not re.match(r"\+*[\w.]+=", shown(argument)):
        return argument
    return word(*(_as_call(part) if isinstance(part, Var) else part for part in argument))


def _as_call(variable: Var) -> Part:
    default = "" if variable.default is None else shown(variable.default)
    if not is_secret(variable.name) or not re.fullmatch(r"[\w./-]*", default):
        return variable
    return f"${{oc.env:{variable.name}{'' if variable.default is None else f',{default!r}'}}}"

"""Point a command at the proxy. Most programs need only a variable, and Codex and Gemini CLI need more."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mastwatch.proxy.upstreams import PROVIDERS, Upstream, Upstreams
from mastwatch.values import dig, label, parsed

ADDRESS_VARIABLE = "MASTWATCH_PROXY_URL"
_OTHER_VARIABLES = ("OPENAI_API_BASE", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")
"""LangChain and LiteLLM read these before the official ones. Each that is set keeps its own server."""
_LOOPBACK = "127.0.0.1"
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_BARE_TOML_KEY = re.compile(r"[\w-]+")


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


def arrange(command: Sequence[str], environment: Mapping[str, str], upstreams: Upstreams, port: int) -> Launch:
    """Return how to start the command. A server that the program's own settings name is added to `upstreams`."""
    launch, address = Launch(list(command), dict(environment)), f"http://{_LOOPBACK}:{port}"
    for name, provider in PROVIDERS.items():
        launch.environment[provider.variable] = address + upstreams[name].local_path
    for variable in filter(environment.get, _OTHER_VARIABLES):
        launch.environment[variable] = address + _add(upstreams, variable.lower(), environment[variable]).local_path
    launch.environment[ADDRESS_VARIABLE] = address
    _bypass_http_proxy(launch.environment)
    _keep_gemini_auth(launch.environment)
    if Path(command[0]).stem == "codex":
        _override_codex_provider(launch, upstreams, address)
    return launch


def hidden_by_run(folder: Path, environment: Mapping[str, str], upstreams: Upstreams) -> list[str]:
    """Return the base URL variables that only a `.env` file sets. A program's loader will keep the proxy's value.

    The file is not obeyed: the program may not load it, and a checked-out repository could have it send keys anywhere.
    """
    text = _text(folder / ".env")
    return [
        provider.variable
        for name, provider in PROVIDERS.items()
        if not environment.get(provider.variable)
        and provider.url.startswith(upstreams[name].origin)
        and re.search(rf"^\s*(?:export\s+)?{provider.variable}\s*=[ \t]*[\"']?http", text, re.MULTILINE)
    ]


def _add(upstreams: Upstreams, name: str, url: str) -> Upstream:
    return upstreams.setdefault(name, Upstream(name, url))


def _bypass_http_proxy(environment: dict[str, str]) -> None:
    """A company's HTTP proxy cannot reach this machine's loopback."""
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
            hosts = environment.get(name) or environment.get(other) or ""
            if hosts != "*" and _LOOPBACK not in hosts.split(","):
                environment[name] = f"{hosts},{_LOOPBACK}".lstrip(",")
            else:
                environment[name] = hosts


def _keep_gemini_auth(environment: dict[str, str]) -> None:
    """Given a base URL and no chosen way to sign in, Gemini CLI ignores `GEMINI_API_KEY` and refuses to start."""
    uses_google_account = "true" in map(environment.get, ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI"))
    home = _folder(environment, "GEMINI_CLI_HOME", "")
    # The settings may hold comments, so they are searched and not parsed.
    has_chosen = '"selectedType"' in _text(home / ".gemini" / "settings.json")
    if environment.get("GEMINI_API_KEY") and not (uses_google_account or has_chosen):
        environment.setdefault("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key")


def _override_codex_provider(launch: Launch, upstreams: Upstreams, address: str) -> None:
    """Codex takes its server from its own settings, and talks to OpenAI over a WebSocket, which is not watched."""
    home = _folder(launch.environment, "CODEX_HOME", ".codex")
    arguments = launch.arguments
    flags = [at for at, flag in enumerate(arguments[:-1]) if flag in ("-c", "--config")]
    layers = [*(_codex_flag(arguments[at + 1]) for at in reversed(flags)), _toml(_text(home / "config.toml"))]

    def setting(*path: str) -> str:
        return next(filter(None, (label(dig(layer, *path)) for layer in layers)), "")

    provider = setting("model_provider") or "openai"
    overrides: dict[str, object]
    if own_url := setting("model_providers", provider, "base_url"):
        upstream, overrides = _add(upstreams, "codex", own_url), {}
    elif provider == "openai":
        url = setting("openai_base_url") or (_CHATGPT_URL if _is_signed_in_to_chatgpt(home, launch) else "")
        upstream = _add(upstreams, "codex", url) if url else upstreams["openai"]
        # The built-in provider cannot be changed, so this is a copy of it.
        provider, overrides = "mastwatch", {"name": "OpenAI", "wire_api": "responses", "requires_openai_auth": True}
    else:
        return
    if not _BARE_TOML_KEY.fullmatch(provider):
        return
    overrides |= {"base_url": address + upstream.local_path, "supports_websockets": False}
    settings = {"model_provider": provider} | {f"model_providers.{provider}.{k}": v for k, v in overrides.items()}
    # The last flag wins, and flags after a subcommand replace those before it.
    after = flags[-1] + 2 if flags else 1
    arguments[after:after] = [part for key, value in settings.items() for part in ("-c", f"{key}={json.dumps(value)}")]


def _codex_flag(assignment: str) -> dict[str, Any]:
    """A value that is not TOML is taken as a string."""
    key, _, value = assignment.partition("=")
    return _toml(assignment) or _toml(f"{key}={json.dumps(value)}")


def _is_signed_in_to_chatgpt(home: Path, launch: Launch) -> bool:
    login = parsed(_text(home / "auth.json"))
    has_key = launch.environment.get("CODEX_API_KEY") or dig(login, "auth_mode") == "apikey"
    return bool(dig(login, "tokens")) and not has_key


def _folder(environment: Mapping[str, str], variable: str, under_home: str) -> Path:
    return Path(environment.get(variable) or Path(environment.get("HOME") or Path.home(), under_home))


def _text(path: Path) -> str:
    """The program reports its own missing or damaged settings."""
    with suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _toml(text: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}

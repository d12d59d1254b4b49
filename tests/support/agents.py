"""Start real agent programs under `mastwatch run`, with an empty home folder, a made-up key and a scripted model."""

import json
import os
import subprocess
from pathlib import Path

from examples.scripted_model import Reply, ScriptedModel
from tests.support.service import MASTWATCH

KEY = "made-up-0f3c9a7e51d24b68"
NUDGE = "[Loop warning]"


class ReactingModel(ScriptedModel):
    """Answers each request with `answer(request)`.

    It is also the programs' HTTPS proxy, and refuses every tunnel. So nothing can leave the machine, and `tunnels` has
    the hosts that a program tried.
    """

    def __init__(self, answer):
        self.answer = answer
        self.tunnels = []
        super().__init__()

        class Handler(self.RequestHandlerClass):
            def do_CONNECT(self):  # noqa: N802
                self.server.tunnels.append(self.path)
                self.send_error(403)

        self.RequestHandlerClass = Handler

    def reply_to(self, request, key):
        self.requests.append(json.loads(request))
        return self.answer(self.requests[-1])

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def upstream_flags(self):
        urls = {"openai": f"{self.url}/v1", "anthropic": self.url, "gemini": self.url}
        return [part for name, url in urls.items() for part in ("--upstream", f"{name}={url}")]


def stuck_on(tool, **args):
    """An `answer` that asks for one call until the fortieth request."""
    replies = iter([Reply(tool=tool, args=args)] * 40)
    return lambda request: next(replies, Reply("I give up."))


def clean_environment(home, model, *folders, **variables):
    """Nothing of the developer's environment is passed on. `folders` come first on the PATH."""
    path = os.pathsep.join([*map(str, folders), os.defpath])
    return {"HOME": str(home), "PATH": path, "HTTPS_PROXY": model.url, "DO_NOT_TRACK": "1", **variables}


def run_command(model, *flags, endpoint="none"):
    return [*MASTWATCH, "run", "--endpoint", endpoint, *model.upstream_flags(), *flags, "--"]


def run_watched(model, home, command, *flags, endpoint="none", folders=(), **variables):
    work = Path(home, "work")
    work.mkdir(exist_ok=True)
    done = subprocess.run(
        [*run_command(model, *flags, endpoint=endpoint), *map(str, command)],
        env=clean_environment(home, model, *folders, **variables),
        cwd=work,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert model.tunnels == [], done.stderr
    return done

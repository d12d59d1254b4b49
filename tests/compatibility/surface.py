"""Every public name, one a line."""

import importlib
import inspect
from typing import get_args

import msgspec
from prometheus_client import Counter
from pydantic import BaseModel

import mastwatch
from docs.generate import every_command
from mastwatch import conventions, detectors
from mastwatch.config import Settings
from mastwatch.engine.record import RunRecord
from mastwatch.events import Event
from mastwatch.findings import Finding
from mastwatch.judge.budget import BudgetMetrics
from mastwatch.judge.metrics import JudgeMetrics
from mastwatch.judge.opinion.metrics import SecondOpinionMetrics
from mastwatch.server.api.runs import run_view
from mastwatch.server.app import create_app
from mastwatch.server.cluster.metrics import ClusterMetrics

# The other hooks' frameworks cannot be installed beside these.
FRAMEWORKS = (
    "ag2",
    "anthropic",
    "autogen",
    "claude_agent_sdk",
    "google_adk",
    "langgraph",
    "openai",
    "openai_agents",
    "pydantic_ai",
)


def public_names(rig):
    parts = _python(), _commands(), _settings(Settings, ""), _routes(rig), _metrics(rig.context.metrics), _fields()
    return {name for part in parts for name in part}


def _python():
    for module in (mastwatch, detectors):
        for name in module.__all__:
            yield from _members(f"python {module.__name__}.{name}", getattr(module, name))
    for framework in FRAMEWORKS:
        module = importlib.import_module(f"mastwatch.hooks.{framework}")
        yield from (f"python {module.__name__}.{name}" for name in module.__all__)


def _members(name, value):
    yield name
    if inspect.isclass(value):
        for member in {*vars(value), *getattr(value, "__annotations__", ())}:
            if not member.startswith("_"):
                yield from _members(f"{name}.{member}", getattr(value, member, None))
    elif inspect.isfunction(value):
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        for position, parameter in enumerate(parameters):
            yield f"{name}({'' if parameter.kind is parameter.KEYWORD_ONLY else f'{position}: '}{parameter.name})"


def _commands():
    for name, command in every_command():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for option in command.params for flag in option.opts if flag[0] == "-")


def _settings(table, prefix):
    for key, field in table.model_fields.items():
        yield f"setting {prefix}{key}"
        for kind in (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield from _settings(kind, f"{prefix}{key}.")


def _routes(rig):
    for path, operations in create_app(rig.context, rig.intake, bool).openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} ?{p['name']}" for p in operation.get("parameters", ()) if p["in"] == "query")


def _metrics(metrics):
    JudgeMetrics(metrics, 1)
    BudgetMetrics(metrics)
    SecondOpinionMetrics(metrics, Counter("dollars", "", registry=None))
    ClusterMetrics(metrics)
    for family in metrics.registry.collect():
        if family.name.startswith("mastwatch_"):
            yield f"metric {family.name}{'_total' * (family.type == 'counter')}"


def _fields():
    for struct in (Event, Finding):
        yield from (f"field {struct.__name__.lower()}.{field.name}" for field in msgspec.structs.fields(struct))
    yield from (f"field run.{name}" for name in run_view(RunRecord(id="", service="", name="")))
    yield from (f"wire {value}" for name, value in vars(conventions).items() if name.isupper() and name != "VERSION")

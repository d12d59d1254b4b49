"""Runtime monitoring for live multi-agent LLM systems."""

from mastwatch.hooks._api.run import ModelCall, Run, current_run, resume, run
from mastwatch.hooks._api.tool import tool
from mastwatch.hooks._api.watch import flush, stats, watch
from mastwatch.hooks._safety.faults import RunStopped

__all__ = ["ModelCall", "Run", "RunStopped", "current_run", "flush", "resume", "run", "stats", "tool", "watch"]

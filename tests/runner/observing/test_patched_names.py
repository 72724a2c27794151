"""What zicato patches or rehearses in other libraries. At run time a name that has moved is
passed over, so that no agent crashes for it; here it fails."""

import inspect

import pytest

from zicato.runner.observing.openai_agents import ERROR_HANDLER, RUN_METHODS
from zicato.runner.observing.rehearsals import REHEARSALS


@pytest.mark.parametrize("name", REHEARSALS)
def test_each_rehearsal_still_runs(name):
    assert REHEARSALS[name](pytest.importorskip(name)) is None


def test_openai_agents_still_has_what_is_patched():
    agents = pytest.importorskip("agents")
    handler = inspect.signature(getattr(agents.tool, ERROR_HANDLER))
    assert handler.parameters["error"].kind is inspect.Parameter.KEYWORD_ONLY
    for method in RUN_METHODS:
        assert "hooks" in inspect.signature(getattr(agents.Runner, method)).parameters
    hook = inspect.signature(agents.RunHooks.on_llm_end)
    assert list(hook.parameters) == ["self", "context", "agent", "response"]


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_httpx_still_reads_every_body_through_the_methods_that_are_tapped(name):
    httpx = pytest.importorskip(name)
    for read in ("read", "iter_text", "iter_lines"):
        response = httpx.Response(200, content=iter([b"untapped"]))
        response.iter_bytes = lambda *_, **__: iter([b"tapped"])
        got = getattr(response, read)()
        assert (got.decode() if read == "read" else "".join(got)) == "tapped"

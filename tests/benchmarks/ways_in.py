"""Time `zicato run` for each way in, on a small and a large board.

    python -m tests.benchmarks.ways_in [--sizes 8,80] [WAY ...]

Every model is scripted and answers at once, so the figures are the cost of zicato, the framework
and the program's own start, and nothing else. A way whose package is missing is left out.
"""

import argparse
import importlib.util
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.support.examples import use_example
from tests.support.project import Project, entry
from tests.support.server import ScriptedServer

SDK_AGENT = """\
import anthropic


def run(message):
    turns = [{"role": "user", "content": message}]
    reply = anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=turns)
    return reply.content[0].text
"""
PROMPT = '[harness]\nprompt = "prompt.md"\n[models]\nharness = "anthropic/m"\n'
TEXT = '[harness]\ncommand = ["cat"]\nsource = ["prompt.md"]\n'


def stand_in_claude(project):
    use_example(project, "claude_md")
    script = (Path(__file__).parents[1] / "runner/stand_in_claude.py").read_text()
    program = project.write("bin/claude", f"#!{sys.executable} -S\n{script}")
    program.chmod(0o755)
    project.env["PATH"] = f"{program.parent}:{project.env['PATH']}"


def example(name):
    return lambda project: use_example(project, name)


# The package or program that each needs, and how to set its project up.
WAYS = {
    "entrypoint": ("zicato", lambda project: None),
    "prompt": ("zicato", lambda project: project.write("zicato.toml", PROMPT)),
    "anthropic": ("zicato", lambda project: project.write("agent.py", SDK_AGENT)),
    "text": ("zicato", lambda project: project.write("zicato.toml", TEXT)),
    "jsonl": ("node", example("node_agent")),
    "claude": ("zicato", stand_in_claude),
    "pydantic-ai": ("pydantic_ai", example("pydantic_ai_agent")),
    "google-adk": ("openinference", example("google_adk_agent")),
    "openai-agents": ("agents", example("openai_agents_agent")),
    "langgraph": ("langgraph", example("langgraph_agent")),
    "ray": ("ray", lambda project: None),
}


def measure(way, size, server):
    """Wall and CPU seconds. Ray's own daemons are not in the CPU figure."""
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        project.env |= server.env | {"HOME": folder}
        WAYS[way][1](project)
        project.board(*(entry(f"t{n}", "Where is order A-1001?", None) for n in range(size)))
        wall = time.monotonic()
        cpu = cpu_seconds()
        result = project.json("run", "--executor", "ray" if way == "ray" else "local")
        assert (result["runs"], result["aborted"], result["unmeasured"]) == (size, 0, 0), result
        return time.monotonic() - wall, cpu_seconds() - cpu


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", default=list(WAYS))
    parser.add_argument("--sizes", default="8,80")
    options = parser.parse_args()
    small, large = map(int, options.sizes.split(","))
    print(f"{'':14}{small:>10} entries{large:>10} entries{'each further run':>22}")
    print(f"{'':14}{'wall s   CPU s':>18}{'wall s   CPU s':>18}{'wall ms  CPU ms':>22}")
    with ScriptedServer() as server:
        for way in options.ways:
            need = WAYS[way][0]
            if not (importlib.util.find_spec(need) or shutil.which(need)):
                continue
            few = measure(way, small, server)
            many = measure(way, large, server)
            each = [(b - a) / (large - small) * 1000 for a, b in zip(few, many, strict=True)]
            totals = "".join(f"{wall:10.2f}{cpu:8.2f}" for wall, cpu in (few, many))
            print(f"{way:14}{totals}{each[0]:14.1f}{each[1]:8.1f}", flush=True)


if __name__ == "__main__":
    main()

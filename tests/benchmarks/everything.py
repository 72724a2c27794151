"""Every figure of docs/benchmarks.md, in about six minutes on two idle cores.

python -m tests.benchmarks.everything [--inspect-python PYTHON]
"""

import argparse
import subprocess
import sys


def command(name, *arguments):
    return [sys.executable, "-u", "-m", f"tests.benchmarks.{name}", *arguments]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inspect-python", default=sys.executable)
    options = parser.parse_args()
    subprocess.run(command("speed", "--inspect-python", options.inspect_python), check=True)
    subprocess.run(command("commands"), check=True)
    # Each of these ends with over a minute of waiting for one request at a time. That part
    # leaves the cores idle, so the second script starts as soon as the first has reached it.
    with subprocess.Popen(command("judge_evals"), stdout=subprocess.PIPE, text=True) as judging:
        first_line = judging.stdout.readline()
        subprocess.run(command("shape_concurrency"), check=True)
        print("judges eval:", first_line + judging.stdout.read(), sep="\n", end="")
    sys.exit(judging.returncode)


if __name__ == "__main__":
    main()

"""An agent that is all code: `solve` in solver.py answers the question."""

import signal

SECONDS = 5


def answer(files, message, seed=0):
    def too_slow(*_):
        raise TimeoutError(f"no answer in {SECONDS} s")

    previous = signal.signal(signal.SIGALRM, too_slow)
    signal.alarm(SECONDS)
    try:
        names = {"__name__": "solver"}
        exec(compile(files["solver.py"], "solver.py", "exec"), names)
        return str(names["solve"](message))
    except Exception as error:  # as a reply, so that every optimiser is told the same
        return f"{type(error).__name__}: {error}"
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)

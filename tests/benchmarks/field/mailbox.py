"""A model that is reached through files, for when no API is at hand.

Request N is the files NNN.system and NNN.request in the folder $MAILBOX. Whoever plays the model
writes NNN.reply, from those two alone. The file `done` appears at the end.
"""

import os
import time
from pathlib import Path

from filelock import FileLock


def ask(system, user, model=""):
    box = Path(os.environ["MAILBOX"])
    with FileLock(box / "lock"):
        name = box / f"{len(list(box.glob('*.request'))) + 1:03}"
        name.with_suffix(".system").write_text(system)
        name.with_suffix(".draft").write_text(user)
        name.with_suffix(".draft").replace(name.with_suffix(".request"))
    reply = name.with_suffix(".reply")
    while not reply.exists():
        time.sleep(0.2)
    return reply.read_text()

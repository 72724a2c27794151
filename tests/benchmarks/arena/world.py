"""A simulated agent and a simulated proposer whose true quality is known exactly.

The agent is a few texts. Each task needs some skills, and the agent fumbles each skill at its own
rate. A line such as `When E07 comes up, follow tactic 3fa9c1.` may fix that skill, do nothing, or
hurt unrelated tasks; which one is a hidden function of the line. The proposer only sees the fault
codes in the evidence that it is handed, so an optimiser wins by what it runs, shows and keeps.
"""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

Texts = Mapping[str, str]

RULE = re.compile(r"When E(\d\d) comes up, follow tactic ([0-9a-f]{6})\.")
CLUE = re.compile(r"fault E(\d\d)")
POPULATION = range(10_000, 10_400)  # tasks that no board holds
CLUES_READ = 12  # the proposer's attention span
PROPOSAL_COST = 3  # one proposer call, in agent runs


@dataclass(frozen=True)
class Family:
    entries: int = 60
    budget: int = 1200  # in agent runs
    skills: int = 14
    texts: int = 3
    fix_rate: float = 0.4  # share of proposed lines that fix their skill
    harm_rate: float = 0.25  # share that hurt unrelated tasks, whether or not they fix
    clash_rate: float = 0.02  # share of pairs of lines that hurt only together
    bloat: float = 0.003  # success lost for each line
    red_herrings: float = 0.15  # share of failures that show the wrong code
    forget_rate: float = 0.1  # share of rewrites that drop an unrelated line
    tool_errors: bool = True  # the code shows in a tool error; else only in the reply
    repeatable: bool = False  # same texts and task, same outcome, as at temperature 0
    follows_seed: bool = True  # else two texts with one seed draw apart, as with a hosted model


FAMILIES = {
    "agent": Family(),
    "silent": Family(tool_errors=False, texts=1),
    "small": Family(entries=16, skills=6, budget=600),
    "large": Family(entries=300, skills=30, budget=2400),
    "repeatable": Family(repeatable=True),
    "weak": Family(fix_rate=0.15, harm_rate=0.4),
    "tangled": Family(clash_rate=0.15),
    "null": Family(fix_rate=0.0, harm_rate=0.0, clash_rate=0.0, bloat=0.0, budget=600),
    "toxic": Family(fix_rate=0.0, budget=600),
}


def _unit(*key: object) -> float:
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") / 2**64


class World:
    def __init__(self, family: Family, seed: int) -> None:
        self.family, self.seed = family, seed
        self.board = list(range(family.entries))
        self.seed_texts = {
            f"part{i}": f"You are part {i} of a support agent.\n" for i in range(family.texts)
        }
        self._needs = cache(self._needs)  # type: ignore[method-assign]
        self._draw = cache(self._draw)  # type: ignore[method-assign]
        self._effects = cache(self._effects)  # type: ignore[method-assign]

    def run(self, texts: Texts, task: int, rng: random.Random) -> int | None:
        """One agent run: None if it passed, else the fault code that it shows."""
        rules = self._rules(texts)
        if self.family.repeatable:
            rng = random.Random(_unit(self.seed, "run", rules, task))
        for skill, risk in self._risks(rules, task):
            if rng.random() < risk:
                honest = skill is not None and rng.random() >= self.family.red_herrings
                return skill if honest else rng.randrange(self.family.skills)
        return None

    def propose(self, texts: Texts, evidence: str, rng: random.Random) -> dict[str, str]:
        """Rewrite the texts for up to three of the fault codes in the evidence."""
        clues = [int(code) for code in CLUE.findall(evidence)]
        seen = Counter(rng.sample(clues, min(len(clues), CLUES_READ)))
        lines = {name: text.splitlines() for name, text in texts.items()}
        for _ in range(min(len(seen), rng.randint(1, 3))):
            (skill,) = rng.choices(list(seen), weights=[n * n for n in seen.values()])
            del seen[skill]
            home = lines[f"part{skill % self.family.texts}"]
            old = [line for line in home if line.startswith(f"When E{skill:02} ")]
            if old and rng.random() < 0.5:
                home.remove(old[0])
            if len(home) > 1 and rng.random() < self.family.forget_rate:
                del home[rng.randrange(1, len(home))]
            home.append(f"When E{skill:02} comes up, follow tactic {rng.getrandbits(24):06x}.")
        return {name: "\n".join(body) + "\n" for name, body in lines.items()}

    def true_score(self, texts: Texts, tasks: range | list[int] = POPULATION) -> float:
        """The exact pass rate, by default on tasks that the optimiser never saw."""
        rules, total = self._rules(texts), 0.0
        for task in tasks:
            chance = 1.0
            for _, risk in self._risks(rules, task):
                chance *= 1 - risk
            total += chance
        return total / len(tasks)

    def _draw(self, *key: object) -> float:
        return _unit(self.seed, *key)

    def _rules(self, texts: Texts) -> tuple[tuple[int, str], ...]:
        found = {(int(s), tactic) for text in texts.values() for s, tactic in RULE.findall(text)}
        return tuple(sorted(found))

    def _needs(self, task: int) -> tuple[int, ...]:
        rng = random.Random(self._draw("task", task))
        skills = range(self.family.skills)
        weights = [1 / (skill + 2) for skill in skills]
        return tuple(dict.fromkeys(rng.choices(skills, weights, k=rng.randint(1, 2))))

    def _effects(self, rules: tuple[tuple[int, str], ...]) -> tuple[dict[int, float], list[object]]:
        family = self.family
        fixes: dict[int, float] = {}
        harms: list[object] = []
        for index, rule in enumerate(rules):
            if self._draw("fix", rule) < family.fix_rate:
                strength = 0.6 + 0.4 * self._draw("strength", rule)
                fixes[rule[0]] = max(fixes.get(rule[0], 0.0), strength)
            if self._draw("harm", rule) < family.harm_rate:
                harms.append(rule)
            pairs = ((other, rule) for other in rules[:index])
            harms += [pair for pair in pairs if self._draw("clash", pair) < family.clash_rate]
        return fixes, harms

    def _risks(
        self, rules: tuple[tuple[int, str], ...], task: int
    ) -> list[tuple[int | None, float]]:
        fixes, harms = self._effects(rules)
        risks: list[tuple[int | None, float]] = []
        for skill in self._needs(task):
            fumble = 0.95 * self._draw("fumble", skill) ** 1.2
            risks.append((skill, fumble * (1 - fixes.get(skill, 0.0))))
        for harm in harms:
            if self._draw("hit", harm, task) < 0.2:
                risks.append((None, 0.1 + 0.5 * self._draw("size", harm)))
        risks.append((None, 0.1 * self._draw("luck", task)))
        risks.append((None, 1 - (1 - self.family.bloat) ** len(rules)))
        return risks

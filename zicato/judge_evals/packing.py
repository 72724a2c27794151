"""Which cases share a request to the judge."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping

from zicato.judge_evals.suites import Case

# What one request may hold. A garbled reply loses all of it.
MAX_NODES = 8
MAX_QUESTIONS = 40
MAX_CHARACTERS = 128_000


def packs(cases: Mapping[int, Case], *, seed: int, per_node: bool) -> Iterator[list[list[int]]]:
    """For each request, the cases' keys in bundles. A bundle's cases show the same material."""
    bundles: dict[object, list[int]] = defaultdict(list)
    for index, case in cases.items():
        assert case.question
        if case.question.rubric:
            yield [[index]]
        else:
            bundles[case.node.id, case.question.parts].append(index)
    # People list nodes by label, so the order of a file would give labels away.
    order = sorted(bundles.values(), key=lambda bundle: cases[bundle[0]].node.id)
    random.Random(seed).shuffle(order)
    most = 1 if per_node else MAX_NODES
    pack: list[list[int]] = []
    questions = characters = 0
    for bundle in order:
        question = cases[bundle[0]].question
        assert question
        more = len(bundle) * len(question.parts)
        full = questions + more > MAX_QUESTIONS or characters + question.size > MAX_CHARACTERS
        if pack and (full or len(pack) == most):
            yield pack
            pack, questions, characters = [], 0, 0
        pack.append(bundle)
        questions += more
        characters += question.size
    if pack:
        yield pack

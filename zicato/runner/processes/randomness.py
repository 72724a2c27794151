"""A fork copies the state of every random generator, so each run has to seed them afresh."""

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import random

# numpy takes 128 bits from the system for a generator with no seed; a chosen seed is far smaller.
_LARGEST_CHOSEN_SEED = 2**64

# The generators that imports made with no seed. One with a seed is the same in any new process.
_python: dict[int, "random.Random"] = {}  # by id, since a subclass may have no hash
_numpy: list[Any] = []


@contextlib.contextmanager
def noting_generators(modules: Iterable[str]) -> Iterator[None]:
    """Around the template's imports, which may make generators of their own, as Faker does."""
    packages = {name.partition(".")[0] for name in modules}
    if packages <= {"zicato", *sys.stdlib_module_names}:
        yield  # these make none, so `random` can stay out of the template
        return
    import random

    original = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        original(self, a, version)
        if a is None:
            _python[id(self)] = self
        else:
            _python.pop(id(self), None)

    random.Random.seed = seed  # type: ignore[method-assign]
    try:
        yield
    finally:
        random.Random.seed = original  # type: ignore[method-assign]
    if numpy := sys.modules.get("numpy.random"):
        # What an earlier preload made is frozen by now, and is not listed a second time.
        made = (item for item in gc.get_objects() if issubclass(type(item), numpy.BitGenerator))
        _numpy.extend(filter(_has_no_seed, made))


def reseed() -> None:
    """Seed the noted generators, and numpy's and torch's global ones. Python seeds its own."""
    for generator in _python.values():
        generator.seed()
    for bits in _numpy:
        bits.state = type(bits)().state
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()


def _has_no_seed(bits: Any) -> bool:
    entropy = getattr(bits.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy > _LARGEST_CHOSEN_SEED

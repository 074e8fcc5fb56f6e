import random

import pytest

from pcfg_torch.corpus import Sentence


@pytest.fixture(scope="session")
def sentences():
    """Synthetic: a subject, a verb, and perhaps an object and a prepositional phrase."""
    rng = random.Random(0)

    def noun_phrase():
        return [rng.choice(["the", "a"]), rng.choice(["cat", "dog", "owl", "fox"])]

    def sentence():
        words = [*noun_phrase(), rng.choice(["sees", "hears", "follows"])]
        words += noun_phrase() if rng.random() < 0.7 else []
        words += [rng.choice(["near", "with"]), *noun_phrase()] if rng.random() < 0.5 else []
        return Sentence(words)

    return [sentence() for _ in range(200)]

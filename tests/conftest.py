import os

import hypothesis
import pytest

os.environ["MPLBACKEND"] = "Agg"
# Two test workers whose thread pools spin against each other are several times slower.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def register(monkeypatch):
    """Register tasks of the actuator, or of another robot, for one test."""
    import gymnasium

    from softtwin import registry

    monkeypatch.setattr(registry, "_tasks", registry.tasks())
    monkeypatch.setattr(registry, "_robots", registry.robots())
    before = set(gymnasium.registry)
    yield lambda env, name, robot="bend": registry.register_task(name, env, robot).id
    for name in set(gymnasium.registry) - before:
        del gymnasium.registry[name]

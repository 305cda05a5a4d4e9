import contextlib
import os
import signal

import hypothesis
import pytest

os.environ["MPLBACKEND"] = "Agg"
# Two test workers whose thread pools spin against each other are several times slower.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# A shell starts a job in the background with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
hypothesis.settings.load_profile("seeded")


@contextlib.contextmanager
def temporary_registry():
    """Forget the robots and tasks that the block registers, so that no test depends on the order of the others."""
    import gymnasium

    from softtwin import registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_tasks", registry.tasks())
        patch.setattr(registry, "_robots", registry.robots())
        before = set(gymnasium.registry)
        yield registry
    for name in set(gymnasium.registry) - before:
        del gymnasium.registry[name]


@pytest.fixture(scope="module", autouse=True)
def registry_of_the_module():
    with temporary_registry():
        yield


@pytest.fixture
def register():
    """Register tasks of the actuator, or of another robot, for one test."""
    with temporary_registry() as registry:
        yield lambda env, name, robot="bend": registry.register_task(name, env, robot).id

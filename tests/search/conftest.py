import pytest


@pytest.fixture(autouse=True)
def optuna(need):
    need("optuna")
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna

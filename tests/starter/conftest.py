from tests.starter.fixtures import driver, open_driver, shared_driver

__all__ = ["driver", "open_driver", "shared_driver"]

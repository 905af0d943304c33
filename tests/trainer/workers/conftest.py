from tests.integration.conftest import train

__all__ = ["train"]

"""The logging helpers of `mlagents_envs`."""

import logging
from logging import CRITICAL, DEBUG, ERROR, FATAL, INFO, NOTSET, WARNING

__all__ = [
    "CRITICAL",
    "DEBUG",
    "ERROR",
    "FATAL",
    "INFO",
    "NOTSET",
    "WARNING",
    "get_logger",
    "set_log_level",
]

_loggers = {logging.getLogger("envbridge_server"), logging.getLogger("envbridge_protos")}
_level = NOTSET


def get_logger(name: str) -> logging.Logger:
    """A logger that follows `set_log_level`."""
    logger = logging.getLogger(name)
    logger.setLevel(_level)
    _loggers.add(logger)
    return logger


def set_log_level(log_level: int) -> None:
    global _level
    _level = log_level
    logging.basicConfig(format="[%(levelname)s] %(message)s")
    for logger in _loggers:
        logger.setLevel(log_level)

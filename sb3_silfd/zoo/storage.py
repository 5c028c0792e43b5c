"""Opening the place where an Optuna study is kept, which several workers may do at the same moment."""

import time
from pathlib import Path

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from sb3_silfd.utils.optional import require

#: A database marks a trial as failed once its worker has been silent for twice as long
HEARTBEAT_SECONDS = 60
_ATTEMPTS = 3


def without_password(location: str) -> str:
    """A storage's location, fit to print or to keep in a log folder."""
    if "://" not in location:
        return location
    from sqlalchemy import make_url  # slow to import, and most runs have no database

    return make_url(location).difference_update_query(["password"]).render_as_string()


def open_storage(location: str) -> BaseStorage:
    """:param location: A database URL, or the path of a journal file"""
    if "://" not in location:
        if not location.endswith(".log"):
            raise ValueError(
                f"--storage takes a file name ending in .log or a URL such as sqlite:///study.db, got {location!r}"
            )
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        # The default lock is a symbolic link, which Windows lets few users make
        return JournalStorage(JournalFileBackend(location, JournalFileOpenLock(location)))
    from sqlalchemy import make_url
    from sqlalchemy.exc import DBAPIError

    url = make_url(location)
    if url.drivername in ("postgres", "postgresql"):  # SQLAlchemy's default driver depends on its version
        require("psycopg", "postgres")
        url = url.set(drivername="postgresql+psycopg")
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return RDBStorage(url.render_as_string(hide_password=False), heartbeat_interval=HEARTBEAT_SECONDS)
        except (DBAPIError, optuna.exceptions.StorageInternalError) as error:
            # Workers that find an empty database race to create its tables, and the losers must look again
            if attempt == _ATTEMPTS:
                reason = getattr(error, "orig", error)
                raise ConnectionError(f"Cannot open the storage {without_password(location)}: {reason}") from error
            time.sleep(0.5 * attempt)
    raise AssertionError("unreachable")

"""Uploads and downloads, with `huggingface_hub`, which also holds the user's login."""

import filecmp
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.results.hub_contents import contents, disarm
from envbridge_trainer.results.results import Results
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import run_path


def push(
    results: Results, repo_id: str, config_name: str, message: str, private: bool | None
) -> tuple[str, bool]:
    """Gives the repository's address, and whether it is private. The run's folder is not changed.

    If `private` is None, a new repository is private, and one that exists stays as it is.
    """
    _check(repo_id)
    files = contents(results, config_name, repo_id)
    with _explaining(repo_id), tempfile.TemporaryDirectory() as copies:
        # Copied first, since a run that is training replaces its files.
        additions = [
            CommitOperationAdd(name, _snapshot(each, Path(copies, str(index))))
            for index, (name, each) in enumerate(files.items())
        ]
        api = HfApi()
        url = api.create_repo(repo_id, exist_ok=True, private=private is not False)
        is_private = bool(api.model_info(repo_id).private)
        if private and not is_private:  # before the upload, so that nothing is ever exposed
            api.update_repo_settings(repo_id, private=True)
        outdated = _outdated(api.list_repo_files(repo_id), files)
        operations = [*map(CommitOperationDelete, outdated), *additions]
        api.create_commit(repo_id, operations, commit_message=message)  # type: ignore[arg-type]
        if private is False and is_private:
            api.update_repo_settings(repo_id, private=False)
    return str(url), is_private if private is None else private


def pull(repo_id: str, parent: Path) -> Path:
    """Into a folder of the repository's name. It is whole or absent, and replaces nothing."""
    _check(repo_id)
    target = run_path(parent, repo_id.rpartition("/")[2])
    with _explaining(repo_id):
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".pull-", dir=parent) as temporary:
            fetched = Path(temporary, "run")
            HfApi().snapshot_download(repo_id, local_dir=fetched)
            shutil.rmtree(fetched / ".cache", ignore_errors=True)
            disarm(RunFolder(fetched))
            if not target.exists():
                fetched.rename(target)
            elif not _is_within(fetched, target):
                raise EnvbridgeError(
                    f"{target} holds other files already. Move it, or give another --local-dir."
                )
    return target


def _snapshot(content: Path | bytes, copy: Path) -> Path | bytes:
    return content if isinstance(content, bytes) else shutil.copyfile(content, copy)


def _outdated(present: list[str], files: Mapping[str, object]) -> list[str]:
    """An earlier push's checkpoints and curves, which a resume could take for this run's."""
    folders = {name.partition("/")[0] for name in files if "/" in name}
    return [
        name
        for name in present
        if name not in files
        and name.partition("/")[0] in folders
        and (name.endswith((".safetensors", ".onnx")) or "/events.out.tfevents." in name)
    ]


def _is_within(fetched: Path, target: Path) -> bool:
    pairs = ((p, target / p.relative_to(fetched)) for p in fetched.rglob("*") if p.is_file())
    return all(own.is_file() and filecmp.cmp(path, own, shallow=False) for path, own in pairs)


def _check(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
        if "/" not in repo_id:
            raise HFValidationError
    except HFValidationError:
        raise EnvbridgeError(
            f"--repo-id takes USER/NAME, as in me/ppo-Huggy, not {repo_id!r}."
        ) from None


@contextmanager
def _explaining(repo_id: str) -> Iterator[None]:
    try:
        yield
    except EnvbridgeError:
        raise
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            raise EnvbridgeError(
                f"The Hub has no {repo_id} that you may use. Check its name, and log in with "
                "`hf auth login`. To push, the token needs the right to write."
            ) from None
        raise EnvbridgeError(f"The Hub refused: {error}") from None
    except Exception as error:  # its HTTP client's errors differ between its releases
        raise EnvbridgeError(
            f"The transfer of {repo_id} failed: {error}. Check the connection, and try again."
        ) from None

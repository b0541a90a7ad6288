"""Writing a result folder: claim it, stage the parts beside it, commit them in one step.

Nothing in OUT is touched but `lists/`, `manifest.json` and the work folder.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reco.errors import InputError, RunError
from reco.storage import files
from reco.storage.manifest import LISTS, MANIFEST, WORK, DamagedManifest, Manifest, load_manifest

_ANY_PART = re.compile(r"part-\d{5,}\.parquet")
_MADE_BY_THE_SYSTEM = {".DS_Store", "lost+found"}


@dataclass(frozen=True)
class Output:
    uri: str

    @property
    def work(self) -> str:
        return files.join(self.uri, WORK)

    @property
    def staged(self) -> str:
        return files.join(self.work, LISTS)

    @property
    def _lists(self) -> str:
        return files.join(self.uri, LISTS)

    @property
    def _manifest(self) -> str:
        return files.join(self.uri, MANIFEST)

    @property
    def _pending(self) -> str:
        return files.join(self.work, MANIFEST)

    def existing(self) -> Manifest | None:
        """The manifest of the result that is here. Refuses a folder that reco did not write."""
        if files.exists(self._manifest):
            try:
                manifest = load_manifest(self._manifest)
            except DamagedManifest:
                self._refuse_strays(None)
                raise
            self._refuse_strays({part.name for part in manifest.parts})
            return manifest
        if not files.exists(self.work) and (foreign := _names_in(self.uri) - {LISTS}):
            raise InputError(
                f"{files.shown(self.uri)} holds files that reco did not write, such as "
                f"{min(foreign)}, and will not be emptied. Choose a new or empty folder."
            )
        self._refuse_strays(set())
        return None

    def is_intact(self, manifest: Manifest) -> bool:
        return _holds(self._lists, manifest)

    def begin(self) -> None:
        """Mark the folder as ours. An object store has no empty folders, so it takes a file."""
        if not files.exists(note := files.join(self.work, "README.txt")):
            text = b"Unfinished work. Run the same reco command again to resume, or delete this.\n"
            files.write(note, [text])

    def commit(self, manifest: Manifest) -> None:
        """Once the manifest is in the work folder, `finish_commit` can complete it."""
        sizes = {entry.uri: entry.size for entry in files.list_files(self.staged)}
        replacing = files.exists(self._manifest)
        for part in manifest.parts:
            uri = files.join(self.staged, part.name)
            if sizes.pop(uri, None) != part.size:
                raise RunError(
                    f"{files.shown(uri)} was changed or removed during the run. "
                    "Run the same command again to rebuild it."
                )
            if replacing and files.is_local(uri):
                # A power cut must not cost both results.
                with files.named_in_errors(uri), open(uri, "rb") as file:
                    os.fsync(file.fileno())
        files.write(self._pending, [manifest.to_json()], durable=replacing)
        self._put_in_place(manifest)

    def finish_commit(self) -> None:
        """Complete a commit that was cut short, or withdraw it if its files have suffered since."""
        if not files.exists(self._pending):
            return
        with suppress(InputError):
            manifest = load_manifest(self._pending)
            moved = files.is_local(self.uri) and not files.exists(self.staged)
            if _holds(self._lists if moved else self.staged, manifest):
                self._put_in_place(manifest)
                return
        self._refuse_strays(None)
        if not files.exists(self._manifest):
            self._remove_lists()
        files.remove(self._pending)

    def _put_in_place(self, manifest: Manifest) -> None:
        """Safe to repeat after a crash at any point. No manifest ever describes other parts."""
        self._refuse_strays(None)
        for name in _names_in(self.staged) - {part.name for part in manifest.parts}:
            files.remove(files.join(self.staged, name))
        files.remove(self._manifest)
        if files.is_local(self.uri):
            if os.path.exists(self.staged):
                self._remove_lists()
                os.rename(self.staged, self._lists)
            os.rename(self._pending, self._manifest)
        else:
            self._remove_lists()
            for part in manifest.parts:
                files.copy(files.join(self.staged, part.name), files.join(self._lists, part.name))
            files.copy(self._pending, self._manifest)
            files.remove(self._pending)

    def _remove_lists(self) -> None:
        """On a local disk all parts go in one step, to be deleted with the work folder."""
        if not files.is_local(self.uri):
            files.remove(self._lists)
        elif os.path.lexists(self._lists):
            files.remove(replaced := files.join(self.work, "replaced"))
            os.rename(self._lists, replaced)

    def _refuse_strays(self, parts: set[str] | None) -> None:
        """`parts` is None where no manifest can say which are ours, and their names must do."""
        for name in sorted(_names_in(self._lists)):
            if not (_ANY_PART.fullmatch(name) if parts is None else name in parts):
                raise InputError(
                    f"{files.shown(self._lists)} holds {name}, which is no part of a reco result "
                    "and will not be deleted. Move it, or choose another folder."
                )


def _holds(folder: str, manifest: Manifest) -> bool:
    return all(
        files.is_intact(files.Stored(files.join(folder, part.name), part.size, part.crc32))
        for part in manifest.parts
    )


def _names_in(folder: str) -> set[str]:
    """The files and folders directly in `folder`, which may be someone's whole home."""
    if not files.is_local(folder):
        start = len(files.shown(folder)) + 1
        names = [files.shown(e.uri)[start:].partition("/")[0] for e in files.list_files(folder)]
    elif os.path.isfile(folder):
        raise InputError(f"{folder} is a file, and must be a folder. Move it.")
    else:
        names = os.listdir(folder) if os.path.exists(folder) else []
    return set(names) - _MADE_BY_THE_SYSTEM


@contextmanager
def claim(uri: str) -> Iterator[Output]:
    """Hold OUT against other local runs. The lock dies with the process, however that ends."""
    if not files.is_local(uri):
        yield Output(uri)
        return
    is_new = not os.path.exists(uri)
    try:
        if is_new:
            os.makedirs(uri, exist_ok=True)
        folder = os.open(uri, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"Cannot use {uri} as the result folder: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing {uri}. Wait for it, or choose another folder."
            ) from None
        try:
            yield Output(uri)
        finally:
            if is_new:
                with suppress(OSError):  # Goes only if the run left nothing in it.
                    os.rmdir(uri)
    finally:
        os.close(folder)
